package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"launcherd/internal/api"
	"launcherd/internal/fleet"
)

func (a *app) logsCommand() *cobra.Command {
	var (
		query  fleet.LogQuery
		follow bool
	)
	cmd := &cobra.Command{
		Use:   "logs [MODEL|WORKER]",
		Short: "Show what the engines have printed",
		Long:  "Show what the engines have printed. Each start of a worker is an attempt with a\nlog of its own, and the last ten are kept.",
		Args:  atMostOne,
		RunE: func(cmd *cobra.Command, args []string) error {
			client, status, err := a.connect(cmd.Context())
			if err != nil {
				return err
			}
			target, err := loggedTarget(cmd.Context(), client, status, firstOf(args))
			if err != nil {
				a.noteOutdated(cmd.Context(), client)
				return err
			}
			if query.Attempt != 0 && !cmd.Flags().Changed("lines") {
				query.Lines = allLines
			}
			var cursors []fleet.LogQuery
			for _, query.Worker = range loggedWorkers(status, target) {
				cursors = append(cursors, query)
			}
			return a.printLogs(cmd.Context(), client, cursors, follow)
		},
	}
	cmd.Flags().UintVarP(&query.Lines, "lines", "n", 200, "show the last `N` lines, or with 0 all that is kept")
	cmd.Flags().IntVar(&query.Attempt, "attempt", 0, "show all of attempt `N`, not the end of the latest")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on showing new output, across restarts")
	return cmd
}

const allLines = 1 << 30

// loggedTarget is resolve for logs, which outlast their worker and its model, as after a change that was undone.
func loggedTarget(ctx context.Context, client *api.Client, status api.Status, name string) (api.Target, error) {
	target, err := resolve(status, name)
	if err == nil && (target.Replica == nil || len(workersOf(status, target)) > 0) {
		return target, nil
	}
	for _, model := range []string{target.Model, name, name[:max(0, strings.LastIndexByte(name, '/'))]} {
		gone, _ := resolve(api.Status{Models: []api.Model{{Name: model}}}, name)
		log, _ := client.Log(ctx, fleet.LogQuery{Worker: loggedWorkers(status, gone)[0], Lines: 1})
		if log.Attempt > 0 {
			return gone, nil
		}
	}
	if slices.ContainsFunc(status.Plugins, func(p fleet.PluginState) bool { return p.Name == name }) {
		return target, usagef("%q is a plugin, which prints to the daemon's own log: see its terminal, or `journalctl -u launcherd`", name)
	}
	return target, cmp.Or(err, noWorker(name))
}

// loggedWorkers returns the workers of a target. A stopped model has none, but its first has left a log.
func loggedWorkers(status api.Status, t api.Target) []fleet.WorkerID {
	if t.Replica != nil {
		return []fleet.WorkerID{{Model: t.Part(), Replica: *t.Replica}}
	}
	ids := []fleet.WorkerID{{Model: t.Model}}
	for _, w := range workersOf(status, t) {
		ids = append(ids, fleet.ParseWorkerID(w.ID))
	}
	return slices.Compact(ids)
}

func (a *app) printLogs(ctx context.Context, client *api.Client, cursors []fleet.LogQuery, follow bool) error {
	var last fleet.Attempt
	for first := true; ; first = false {
		for i := range cursors {
			q := &cursors[i]
			if first && q.Lines == 0 {
				q.Lines = allLines
			}
			log, err := client.Log(ctx, *q)
			if err != nil {
				return unlessInterrupted(ctx, err)
			}
			attempt := fleet.Attempt{Worker: q.Worker, Number: log.Attempt}
			if first || len(log.Text) > 0 {
				a.printLog(attempt, log, attempt != last)
				last = attempt
			}
			*q = fleet.LogQuery{Worker: q.Worker, Attempt: log.Attempt, From: log.Next}
			if n := len(log.Attempts); len(log.Text) == 0 && n > 0 && log.Attempts[n-1] > log.Attempt {
				q.Attempt, q.From = log.Attempt+1, 0
			}
		}
		if !follow {
			return nil
		} else if err := pause(ctx, 2*pollEvery); err != nil {
			return unlessInterrupted(ctx, err)
		}
	}
}

func (a *app) printLog(attempt fleet.Attempt, log fleet.Log, heading bool) {
	switch {
	case a.json:
		_ = json.NewEncoder(a.out).Encode(map[string]any{"worker": attempt.Worker.String(), "attempt": log.Attempt, "attempts": log.Attempts, "text": string(log.Text)})
		return
	case log.Attempt == 0:
		fmt.Fprintf(a.log, "==> %s has never run <==\n", attempt.Worker)
	case heading:
		fmt.Fprintf(a.log, "==> %s, attempt %d (kept: %s) <==\n", attempt.Worker, log.Attempt, strings.Trim(fmt.Sprint(log.Attempts), "[]"))
	}
	_, _ = a.out.Write(log.Text)
}

// unlessInterrupted drops the error of a command that runs until it is interrupted, if it was.
func unlessInterrupted(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil //nolint:nilerr // that is how it usually ends
	}
	return err
}
