package cli

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"launcherd/internal/api"
	"launcherd/internal/fleet"
	"launcherd/internal/shell"
)

func (a *app) statusCommand() *cobra.Command {
	var watch bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the models, their windows and their workers",
		Long: "Show the models, their windows and their workers, and the address of the status page.\n" +
			"With --watch it goes on until Ctrl-C, with rates, their recent course and the latest\n" +
			"events, and waits for a daemon that is away. Where the output is not a terminal, that\n" +
			"adds a line for each model every second or, with --json, one object.",
		Example: "  launcherctl status --watch\n" +
			"  launcherctl status --watch --json | jq .load.gemma.generated",
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			if watch {
				return unlessInterrupted(ctx, a.watch(ctx))
			}
			client, status, err := a.connect(ctx)
			if err != nil {
				return err
			}
			defer a.noteOutdated(ctx, client)
			return a.print(status, func(w io.Writer) { printStatus(w, status, time.Now()) })
		},
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "go on showing it, each second")
	return cmd
}

func printStatus(w io.Writer, s api.Status, now time.Time) {
	if printHeading(w, s); len(s.Models) == 0 {
		return
	}
	models := newTable(w, "MODEL", "STATE", "WINDOW", "IN FLIGHT", "QUEUED", "SIGNAL")
	workers := newTable(w, "WORKER", "STATE", "FOR", devicesHeader(s), "PID", "RESTARTS", "METRICS")
	for _, m := range s.Models {
		if m.Window == 0 { // no worker serves
			m.Signal = ""
		}
		models.row(m.Name, m.State, m.Window, m.InFlight, m.Queued, m.Signal)
		for _, worker := range m.Workers {
			workers.row(labelOf(worker), worker.State, age(worker.Since, now), fleet.JoinIndexes(worker.Devices), unlessZero(worker.PID), worker.Restarts, worker.MetricsURL)
		}
	}
	models.print()
	workers.print()
	printBands(w, s.Models)
	printKeys(w, s.Keys)
	printPlugins(w, s.Plugins)
	printNotes(w, s, now)
}

func printHeading(w io.Writer, s api.Status) {
	fmt.Fprintf(w, "launcherd %s serves on %s\n", s.Version, strings.Join(s.Endpoints, " and "))
	if s.Page != "" {
		fmt.Fprintln(w, "Its status page is at", s.Page)
	}
	if c := s.Configuration; c.Changing {
		fmt.Fprintln(w, "A change of the configuration is under way.")
	} else if c.Notice != "" {
		fmt.Fprintln(w, strings.ReplaceAll(strings.TrimSpace(c.Notice+"\n"+c.Cause), "\n", "\n    "))
	}
	if s.Inventory.Stale {
		fmt.Fprintf(w, "The inventory is stale: %s\n", s.Inventory.Error)
	}
	if len(s.Models) == 0 {
		fmt.Fprintln(w, "No model is configured. `launcherctl add` writes one, and `launcherctl apply` then serves it.")
	}
}

func devicesHeader(s api.Status) string { return strings.ToUpper(s.Inventory.Kind.Noun() + "s") }

// printNotes says in sentences what the tables have no room for.
func printNotes(w io.Writer, s api.Status, now time.Time) {
	notes := slices.Clone(s.Inventory.Notes)
	for _, m := range s.Models {
		if m.Reserve > 0 {
			notes = append(notes, fmt.Sprintf("%s: the lowest priority waits while %d are in flight, to leave room for higher ones", m.Name, m.Reserve))
		}
		if m.Tuned != nil {
			notes = append(notes, m.Name+": it has the tuned flags "+shell.Line(m.Tuned.Flags...))
		}
		for _, warning := range m.Warnings {
			notes = append(notes, m.Name+": "+warning)
		}
		for _, worker := range m.Workers {
			notes = append(notes, workerNotes(worker, now)...)
			if note := m.Name + ": the weights are at revision " + worker.Revision; worker.Revision != "" && !slices.Contains(notes, note) {
				notes = append(notes, note)
			}
		}
	}
	for _, p := range s.Plugins {
		if p.Error != "" && p.State == "ready" {
			notes = append(notes, "plugin "+p.Name+", within the last minute: "+p.Error)
		} else if p.Error != "" {
			notes = append(notes, "plugin "+p.Name+": "+p.Error)
		}
	}
	if len(notes) > 0 {
		fmt.Fprintf(w, "\n%s\n", strings.Join(notes, "\n"))
	}
}

func labelOf(w api.Worker) string {
	if w.Pool == "" {
		return w.ID
	}
	return fmt.Sprintf("%s (%s)", w.ID, w.Pool)
}

// printBands shows the models that have more than one priority in use.
func printBands(w io.Writer, models []api.Model) {
	bands := newTable(w, "MODEL", "PRIORITY", "IN FLIGHT", "QUEUED")
	for _, m := range models {
		for _, b := range m.Bands {
			if len(m.Bands) > 1 {
				bands.row(m.Name, b.Priority, b.InFlight, b.Queued)
			}
		}
	}
	bands.print()
}

func printKeys(w io.Writer, usage []fleet.KeyUsage) {
	keys := newTable(w, "KEY", "PRIORITY", "IN FLIGHT", "REQUESTS", "PROMPT TOKENS", "COMPLETION TOKENS")
	for _, k := range usage {
		keys.row(k.Name, k.Priority, k.InFlight, k.Requests, k.PromptTokens, k.CompletionTokens)
	}
	keys.print()
}

func printPlugins(w io.Writer, states []fleet.PluginState) {
	plugins := newTable(w, "PLUGIN", "STATE", "PID", "RESTARTS", "CALLS", "FALLBACKS")
	for _, p := range states {
		plugins.row(p.Name, p.State, unlessZero(p.PID), p.Restarts, p.Calls, p.Fallbacks)
	}
	plugins.print()
}

func unlessZero(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

func workerNotes(w api.Worker, now time.Time) []string {
	var notes []string
	if w.Detail != "" {
		notes = append(notes, w.ID+": "+w.Detail)
	}
	if w.Benched {
		notes = append(notes, w.ID+": a sweep has it, so it gets no other requests")
	}
	if w.Error == "" {
		return notes
	}
	notes = append(notes, describeFailure(w))
	if w.State == fleet.Failed && w.RetryAt.IsZero() {
		notes = append(notes, "    It will not be tried again unasked. Run `launcherctl apply` after a change to its settings, and otherwise `launcherctl start`.")
	} else if w.RetryAt.After(now) {
		notes = append(notes, fmt.Sprintf("    The next try is in %s.", w.RetryAt.Sub(now).Truncate(time.Second)+time.Second))
	}
	return notes
}

func describeFailure(w api.Worker) string {
	what := "crashed"
	if w.FailedStarts > 0 {
		what = "failed to start"
	}
	text := fmt.Sprintf("%s %s: %s", w.ID, what, w.Error)
	if w.ErrorLine != "" {
		text += "\n    engine: " + w.ErrorLine
	}
	return text
}

// age says how long ago since was, in the one unit that suits it.
func age(since, now time.Time) string {
	switch d := now.Sub(since); {
	case since.IsZero():
		return ""
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", int(d.Seconds()))
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", int(d.Minutes()))
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", int(d.Hours()))
	default:
		return fmt.Sprintf("%dd", int(d.Hours()/24))
	}
}
