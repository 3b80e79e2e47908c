package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"launcherd/internal/api"
	"launcherd/internal/fleet"
	"launcherd/internal/shell"
)

func (a *app) startCommand() *cobra.Command {
	return a.changeCommand("start [MODEL]", "Start a model that is stopped or has failed, and wait until it serves", allReady)
}

func (a *app) stopCommand() *cobra.Command {
	return a.changeCommand("stop [MODEL]", "Drain a model and free its GPUs, until it is started again", allGone)
}

func (a *app) restartCommand() *cobra.Command {
	return a.changeCommand("restart [MODEL|WORKER]", "Drain and restart a model's workers, one at a time", allReady)
}

func (a *app) changeCommand(use, short string, reached goal) *cobra.Command {
	return &cobra.Command{
		Use:   use,
		Short: short,
		Args:  atMostOne,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			client, status, err := a.connectSoon(ctx)
			if err != nil {
				return err
			}
			a.noteOutdated(ctx, client)
			target, err := resolve(status, firstOf(args))
			switch {
			case err != nil:
				return err
			case target.Replica != nil && cmd.Name() != "restart":
				return usagef("%s takes a whole model, such as %s; `replicas` sets how many workers it has", cmd.Name(), target.Model)
			case target.Replica != nil && len(workersOf(status, target)) == 0:
				return noWorker(args[0])
			}
			if err := client.Change(ctx, cmd.Name(), target); err != nil {
				return err
			}
			p := a.progress()
			status, err = await(ctx, client, target, reached, p.Set)
			p.Done()
			if errors.Is(err, context.Canceled) {
				return errors.New("no longer waiting; the daemon carries on")
			} else if err != nil {
				return err
			}
			m, _ := modelNamed(status, target.Model)
			return a.print(m, func(w io.Writer) { fmt.Fprintf(w, "%s is %s\n", m.Name, m.State) })
		},
	}
}

// A goal says whether a change has been made, or why it will not be.
type goal func(m api.Model, workers []api.Worker) (bool, error)

func allGone(m api.Model, _ []api.Worker) (bool, error) {
	if m.State != "stopping" && m.State != "stopped" {
		return false, fmt.Errorf("%s has been started again meanwhile", m.Name)
	}
	return m.State == "stopped", nil
}

func allReady(m api.Model, workers []api.Worker) (bool, error) {
	if m.State == "stopping" || m.State == "stopped" {
		return false, fmt.Errorf("%s has been stopped meanwhile", m.Name)
	}
	ready, pending := 0, 0
	var blocked error
	for _, w := range workers {
		switch {
		case w.FailedStarts > 0 && !w.Replacing:
			return false, startError{w}
		case w.Blocked:
			blocked = errors.New(w.Detail)
		case w.State == fleet.Ready && !w.Replacing:
			ready++
		default:
			pending++
		}
	}
	if pending > 0 {
		return false, nil
	}
	return ready > 0, blocked
}

// A startError is a worker that failed to start.
type startError struct{ worker api.Worker }

func (e startError) Error() string {
	text := describeFailure(e.worker)
	if e.retried() {
		text += "\nThe daemon goes on trying."
	}
	if !e.logged() {
		return text
	}
	return text + "\n" + logHint(e.worker.ID, e.attempt())
}

func logHint(worker string, attempt int) string {
	return fmt.Sprintf("`launcherctl logs %s --attempt %d` has the whole log.", shell.Word(worker), attempt)
}

func (e startError) retried() bool {
	return e.worker.State != fleet.Failed || !e.worker.RetryAt.IsZero()
}

func (e startError) logged() bool { return e.worker.ErrorLine != "" }

// attempt returns the number of the attempt that failed, which a retry may have followed.
func (e startError) attempt() int {
	if e.worker.State == fleet.Starting {
		return e.worker.Attempt - 1
	}
	return e.worker.Attempt
}

// await follows a target until it reaches a goal, telling show what it is waiting for.
func await(ctx context.Context, client *api.Client, t api.Target, reached goal, show func(string)) (api.Status, error) {
	for {
		status, err := client.Status(ctx)
		if err != nil {
			return status, err
		}
		m, _ := modelNamed(status, t.Model)
		workers := workersOf(status, t)
		if done, err := reached(m, workers); done || err != nil {
			return status, err
		}
		show(activity(workers))
		if err := pause(ctx, pollEvery); err != nil {
			return status, err
		}
	}
}

// activity says what the workers are doing, beginning with those that do more than wait.
func activity(workers []api.Worker) string {
	var active, idle []string
	for _, w := range workers {
		switch text := strings.TrimSuffix(fmt.Sprintf("%s is %s: %s", w.ID, w.State, w.Detail), ": "); w.State {
		case fleet.Ready:
		case fleet.Waiting:
			idle = append(idle, w.ID+": "+w.Detail)
		default:
			active = append(active, text)
		}
	}
	all := slices.Concat(active, idle)
	if len(all) <= 1 {
		return strings.Join(all, "")
	}
	return fmt.Sprintf("%s (and %d more)", all[0], len(all)-1)
}
