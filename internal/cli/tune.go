package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"launcherd/internal/api"
)

func (a *app) tuneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tune",
		Short: "Find a model's capacity and its best settings",
		Long: "Find a model's capacity and its best settings. The wizard calculates, a sweep or a comparison measures,\n" +
			"and advise reads the traffic. Only `sweep --apply` and `reset` change a model for good.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.wizardCommand(), a.sweepCommand(), a.compareCommand(), a.resetCommand(), a.adviseCommand())
	return cmd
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
