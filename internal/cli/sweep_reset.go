package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"launcherd/internal/api"
)

func (a *app) resetCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "reset [MODEL]",
		Short: "Forget a model's tuned flags, and restart its workers without them",
		Args:  cobra.MaximumNArgs(1),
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

// connectToModel is connect for a command that is about one whole model.
func (a *app) connectToModel(ctx context.Context, name string) (*api.Client, api.Model, error) {
	client, status, err := a.connectSoon(ctx)
	if err != nil {
		return nil, api.Model{}, err
	}
	a.noteOutdated(ctx, client)
	target, err := resolve(status, name)
	if err == nil && target.Replica != nil {
		err = usagef("name a whole model, such as %s", target.Model)
	}
	m, _ := modelNamed(status, target.Model)
	return client, m, err
}

// awaitSettled waits until every worker of a model that can run has the settings that are wanted.
func awaitSettled(ctx context.Context, client *api.Client, model string, p *progress) (api.Model, error) {
	settled := func(m api.Model, workers []api.Worker) (bool, error) {
		if done, err := allReady(m, workers); !done && m.State != "unloaded" && m.State != "stopped" {
			return false, err
		}
		return true, nil
	}
	status, err := await(ctx, client, api.Target{Model: model}, settled, p.Set)
	if errors.Is(err, context.Canceled) {
		err = errors.New("no longer waiting; the daemon carries on")
	}
	m, _ := modelNamed(status, model)
	return m, err
}
