package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

func (a *app) resetCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "reset [MODEL]",
		Short:   "Forget a model's tuned flags, and restart its workers without them",
		Long:    "Forget the flags that `tune sweep --apply` has stored for a model, and restart its workers without them, one at a time.",
		Example: "  launcherctl tune reset gemma",
		Args:    atMostOne,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			client, m, err := a.connectToModel(ctx, firstOf(args))
			if err != nil {
				return err
			}
			if err := client.Tune(ctx, m.Name, nil); err != nil {
				return err
			}
			p := a.progress()
			m, err = awaitSettled(ctx, client, m.Name, p)
			if p.Done(); err != nil {
				return err
			}
			return a.print(m, func(w io.Writer) { fmt.Fprintf(w, "%s has no tuned flags, and is %s\n", m.Name, m.State) })
		},
	}
}
