package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"launcherd/internal/api"
	"launcherd/internal/health"
)

func (a *app) cordonCommand() *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use:   "cordon GPU...",
		Short: "Move the workers off some GPUs, and keep them off",
		Long: "Move the workers off some GPUs, named by index or UUID, and wait until they have left.\n" +
			"Requests in flight are finished. The GPUs stay unused until `uncordon`, even after a reboot.",
		Args: someGPUs,
		RunE: func(cmd *cobra.Command, gpus []string) error {
			return a.cordon(cmd.Context(), gpus, strings.TrimSpace(reason))
		},
	}
	cmd.Flags().StringVar(&reason, "reason", "", "why, as `text` that status and devices show")
	return cmd
}

func (a *app) uncordonCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "uncordon GPU...",
		Short: "Let workers use cordoned or quarantined GPUs again",
		Long: "Let workers use cordoned or quarantined GPUs again, named by index or UUID.\n" +
			"A GPU whose fault the driver still shows stays quarantined.",
		Args: someGPUs,
		RunE: func(cmd *cobra.Command, gpus []string) error { return a.uncordon(cmd.Context(), gpus) },
	}
}

func someGPUs(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("name a GPU by its index or UUID; `launcherctl devices` lists them")
	}
	return nil
}

// connectAbout is connectSoon for a command about GPUs, whose names it checks.
func (a *app) connectAbout(ctx context.Context, gpus []string) (*api.Client, api.Status, error) {
	client, status, err := a.connectSoon(ctx)
	if err != nil {
		return nil, status, err
	}
	hardware, err := firstInventory(ctx, client)
	if err != nil {
		return nil, status, err
	}
	if _, err := health.Select(hardware.Inventory, gpus); err != nil {
		return nil, status, usageError{err}
	}
	return client, status, nil
}

func (a *app) cordon(ctx context.Context, gpus []string, reason string) error {
	if err := health.CheckReason(reason); err != nil {
		return usageError{err}
	}
	client, status, err := a.connectAbout(ctx, gpus)
	if err != nil {
		return err
	}
	outcome, err := client.Cordon(ctx, gpus, reason)
	if err != nil {
		return err
	}
	a.warnOf(outcome)
	e := evacuation{Outcome: outcome, Workers: []move{}}
	e.follow(status)
	p := a.progress()
	err = e.await(ctx, client, p.Set)
	if p.Done(); errors.Is(err, context.Canceled) {
		return errors.New("no longer waiting; the cordon stands, and the daemon carries on")
	} else if err != nil {
		return err
	}
	return a.print(e, e.print)
}

func (a *app) uncordon(ctx context.Context, gpus []string) error {
	client, _, err := a.connectAbout(ctx, gpus)
	if err != nil {
		return err
	}
	outcome, err := client.Uncordon(ctx, gpus)
	if err != nil {
		return err
	}
	a.warnOf(outcome)
	err = a.print(outcome, func(w io.Writer) {
		for _, gpu := range outcome.GPUs {
			switch {
			case gpu.Hold.Kind != "":
			case gpu.Was.Kind == "":
				fmt.Fprintf(w, "GPU %d was neither cordoned nor quarantined\n", gpu.Index)
			default:
				fmt.Fprintf(w, "GPU %d is no longer %s\n", gpu.Index, gpu.Was.Reason)
			}
		}
	})
	var faults []error
	for _, gpu := range outcome.GPUs {
		if gpu.Hold.Kind != "" {
			faults = append(faults, fmt.Errorf("the fault of GPU %d is still present, so it stays %s", gpu.Index, gpu.Hold.Reason))
		}
	}
	return errors.Join(err, errors.Join(faults...))
}

func (a *app) warnOf(outcome health.Outcome) {
	if outcome.Warning != "" {
		fmt.Fprintln(a.log, "warning:", outcome.Warning)
	}
}
