package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"launcherd/internal/api"
	"launcherd/internal/change"
	"launcherd/internal/fleet"
)

func (a *app) applyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "apply",
		Short: "Put the configuration in force, restarting only what has changed",
		Long: "Put the configuration in force, and wait for the result. Flags are checked and\n" +
			"weights fetched first. Workers whose settings have changed are then replaced one\n" +
			"at a time, and if a new one cannot answer, the whole change is undone.\n" +
			"`launcherctl plan` shows what would happen.",
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.reconfigure(cmd, false) },
	}
}

func (a *app) rollbackCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "rollback",
		Short: "Take back the apply that is under way, or the last one",
		Long: "Take back the apply that is under way, or else the last one. The files and the\n" +
			"keys stay as they are. If the last one was refused, undone or called off, there is\n" +
			"nothing to take back, and this fails unless it is forced.",
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.reconfigure(cmd, force) },
	}
	cmd.Flags().BoolVar(&force, "force", false, "after an apply that never took effect, take back the last one that did")
	return cmd
}

func (a *app) reconfigure(cmd *cobra.Command, force bool) error {
	ctx := cmd.Context()
	client, status, err := a.connectSoon(ctx)
	if err != nil {
		return err
	}
	if ours := status.Configuration.Path; a.configPath != "" && ours != "" && !sameFile(a.configPath, ours) {
		return usagef("that daemon reads %s, and not %s: edit its file, or start it with --config", ours, a.configPath)
	}
	p := a.progress()
	defer p.Done()
	report, err := follow(ctx, client, cmd.Name(), force, p)
	if err == nil && report.State == change.Done && report.Same {
		err = revive(ctx, client, p)
	}
	if err == nil {
		status, err = awaitPlugins(ctx, client, p)
	}
	if p.Done(); errors.Is(err, context.Canceled) {
		return errors.New("no longer waiting; the daemon carries on")
	} else if err != nil {
		return err
	}
	if err := a.print(report, func(w io.Writer) { a.printChange(w, report, status) }); err != nil {
		return err
	}
	return failureOf(report)
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA != nil || errB != nil || os.SameFile(infoA, infoB) // the daemon says what is wrong with its own
}

// follow begins a change, and returns its end or that of a later one that takes its place.
func follow(ctx context.Context, client *api.Client, verb string, force bool, p *progress) (change.Report, error) {
	report, err := client.Begin(ctx, verb, force)
	for ; err == nil; report, err = client.Report(ctx, report.ID) {
		switch {
		case report.Rollback && verb == "apply":
			return report, errors.New("`launcherctl rollback` has called the change off")
		case report.State == "" && verb == "apply": // the daemon has been reloaded, and the new one reads the same files
			return follow(ctx, client, verb, force, p)
		case report.State == "":
			return report, errors.New("launcherd was reloaded meanwhile: `launcherctl status` says what is in force")
		case report.State == change.Superseded:
			p.Println("A later change has taken this one's place.")
			report.ID = report.By
			continue
		case report.State.Ended():
			return report, nil
		}
		status, err := client.Status(ctx)
		if err != nil {
			return report, err
		}
		p.Set(describeChange(report, status))
		if err := pause(ctx, pollEvery); err != nil {
			return report, err
		}
	}
	return report, err
}

func describeChange(r change.Report, status api.Status) string {
	var workers []api.Worker
	for _, m := range status.Models {
		workers = append(workers, m.Workers...)
	}
	switch r.State {
	case change.Checking:
		return r.Step
	case change.Undoing:
		return "undoing the change: " + cmp.Or(activity(workers), r.Error)
	}
	return activity(workers)
}

// revive is what is left for an apply that changes nothing: to retry the models that have failed, and wait for those that load.
func revive(ctx context.Context, client *api.Client, p *progress) error {
	status, err := client.Status(ctx)
	for _, m := range status.Models {
		if err != nil || !slices.Contains([]string{"waiting", "starting", "failed", "degraded"}, m.State) {
			continue
		}
		target := api.Target{Model: m.Name}
		if slices.ContainsFunc(m.Workers, func(w api.Worker) bool { return w.FailedStarts > 0 }) {
			err = client.Change(ctx, "start", target)
		}
		if err == nil {
			_, err = await(ctx, client, target, allReadyOrBlocked, p.Set)
		}
	}
	return err
}

// awaitPlugins returns the status once each plugin serves or has failed.
func awaitPlugins(ctx context.Context, client *api.Client, p *progress) (api.Status, error) {
	for {
		status, err := client.Status(ctx)
		i := slices.IndexFunc(status.Plugins, func(s fleet.PluginState) bool { return s.State == "starting" && s.Error == "" })
		if err != nil || i < 0 {
			return status, err
		}
		p.Set("plugin " + status.Plugins[i].Name + " is starting")
		if err := pause(ctx, pollEvery); err != nil {
			return status, err
		}
	}
}

func allReadyOrBlocked(m api.Model, workers []api.Worker) (bool, error) {
	workers = slices.DeleteFunc(workers, func(w api.Worker) bool { return w.Blocked })
	if len(workers) == 0 {
		return true, nil
	}
	return allReady(m, workers)
}

func (a *app) printChange(w io.Writer, r change.Report, status api.Status) {
	for _, warning := range r.Warnings {
		warning.Message = "warning: " + warning.Message
		fmt.Fprintln(a.log, warning)
	}
	switch {
	case r.State != change.Done:
		return
	case r.Rollback:
		fmt.Fprintln(w, "The earlier configuration is in force. The files are as they were, and `launcherctl apply` takes them up again.")
	case r.Same:
		fmt.Fprintln(w, "The configuration is in force. Nothing had to restart.")
	default:
		fmt.Fprintln(w, "The configuration is applied.")
	}
	for _, m := range status.Models {
		fmt.Fprintf(w, "%s is %s\n", m.Name, m.State)
		if i := slices.IndexFunc(m.Workers, func(w api.Worker) bool { return w.Blocked }); i >= 0 {
			fmt.Fprintf(w, "    %s\n", m.Workers[i].Detail)
		}
	}
	for _, p := range status.Plugins {
		if p.State == "ready" {
			fmt.Fprintf(w, "plugin %s is ready\n", p.Name)
		} else {
			fmt.Fprintf(w, "plugin %s has failed, so the built-in policy routes\n    %s\n", p.Name, p.Error)
		}
	}
}

func failureOf(r change.Report) error {
	switch {
	case r.State == change.Done:
		return nil
	case len(r.Problems) > 0:
		return r.Problems
	case r.State == change.Refused:
		return fmt.Errorf("%s\nNothing has been changed.", r.Error) //nolint:staticcheck,revive // several sentences, for a person
	}
	outcome := "The change has been undone, and the last good configuration serves."
	if r.UndoError != "" {
		outcome = "The change has been undone, but the last good configuration has failed too: " + r.UndoError
	}
	return errors.New(r.Error + quoteEngine(r.Failure) + "\n" + outcome)
}

func quoteEngine(f *fleet.StartFailure) string {
	if f == nil || f.Line == "" {
		return ""
	}
	return fmt.Sprintf("\n    engine: %s\n%s", f.Line, logHint(f.Attempt.Worker.String(), f.Attempt.Number))
}
