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
		Use:   "cordon DEVICE...",
		Short: "Move the workers off some GPUs or TPU chips, and keep them off",
		Long: "Move the workers off some GPUs or TPU chips, named by index or UUID, and wait until they have left.\n" +
			"Requests in flight are finished. The devices stay unused until `uncordon`, even after a reboot.",
		Example: `  launcherctl cordon 2 3 --reason "fan swap"`,
		Args:    someDevices,
		RunE: func(cmd *cobra.Command, names []string) error {
			return a.cordon(cmd.Context(), names, strings.TrimSpace(reason))
		},
	}
	cmd.Flags().StringVar(&reason, "reason", "", "why, as `text` that status and devices show")
	return cmd
}

func (a *app) uncordonCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "uncordon DEVICE...",
		Short: "Let workers use cordoned or quarantined devices again",
		Long: "Let workers use cordoned or quarantined devices again, named by index or UUID.\n" +
			"A GPU whose fault the driver still shows stays quarantined.",
		Example: "  sudo nvidia-smi --gpu-reset -i 3 && launcherctl uncordon 3",
		Args:    someDevices,
		RunE:    func(cmd *cobra.Command, names []string) error { return a.uncordon(cmd.Context(), names) },
	}
}

func someDevices(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return health.ErrNoneNamed
	}
	return nil
}

// connectAbout is connectSoon for a command about devices, whose names it checks.
func (a *app) connectAbout(ctx context.Context, names []string) (*api.Client, api.Status, error) {
	client, status, err := a.connectSoon(ctx)
	if err != nil {
		return nil, status, err
	}
	hardware, err := firstInventory(ctx, client)
	if err != nil {
		return nil, status, err
	}
	if _, err := health.Select(hardware.Inventory, names); err != nil {
		return nil, status, usageError{err}
	}
	return client, status, nil
}

func (a *app) cordon(ctx context.Context, names []string, reason string) error {
	if err := health.CheckReason(reason); err != nil {
		return usageError{err}
	}
	client, status, err := a.connectAbout(ctx, names)
	if err != nil {
		return err
	}
	outcome, err := client.Cordon(ctx, names, reason)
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

func (a *app) uncordon(ctx context.Context, names []string) error {
	client, _, err := a.connectAbout(ctx, names)
	if err != nil {
		return err
	}
	outcome, err := client.Uncordon(ctx, names)
	if err != nil {
		return err
	}
	a.warnOf(outcome)
	err = a.print(outcome, func(w io.Writer) {
		for _, d := range outcome.Devices {
			switch {
			case d.Hold.Kind != "":
			case d.Was.Kind == "":
				fmt.Fprintf(w, "%s %d was neither cordoned nor quarantined\n", outcome.Kind.Noun(), d.Index)
			default:
				fmt.Fprintf(w, "%s %d is no longer %s\n", outcome.Kind.Noun(), d.Index, d.Was.Reason)
			}
		}
	})
	var faults []error
	for _, d := range outcome.Devices {
		if d.Hold.Kind != "" {
			faults = append(faults, fmt.Errorf("the fault of GPU %d is still present, so it stays %s", d.Index, d.Hold.Reason))
		}
	}
	return errors.Join(err, errors.Join(faults...))
}

func (a *app) warnOf(outcome health.Outcome) {
	if outcome.Warning != "" {
		fmt.Fprintln(a.log, "warning:", outcome.Warning)
	}
}
