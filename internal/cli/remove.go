package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
)

func (a *app) removeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "remove NAME",
		Short: "Delete a model that add made",
		Long: `Remove deletes conf.d/NAME.toml, with the runtime and the secrets that add made for it.
It changes no file that holds anything else, and keeps the weights. The model serves until the next apply.`,
		Args: exactlyOne,
		RunE: func(_ *cobra.Command, args []string) error {
			main, err := a.mainFile()
			if err != nil {
				return err
			}
			files, err := main.RemoveModel(args[0])
			if err != nil {
				return unchanged(err)
			}
			return a.print(map[string]any{"name": args[0], "removed": files}, func(w io.Writer) {
				fmt.Fprintf(w, "Model %q is removed, with %s.\nIf it is running, `%s` stops it.\n", args[0], strings.Join(files, " and "), a.spelled("apply"))
			})
		},
	}
}
