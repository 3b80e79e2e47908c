package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/node"
	"launcherd/internal/paths"
	"launcherd/internal/shell"
	"launcherd/launcher"
)

func (a *app) planCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "plan",
		Short: "Show where each worker would run, why, and its exact command",
		Long: "Show where each worker would run, why, and its exact command and environment.\nIt changes nothing and needs no daemon. Where workers run, it shows what `apply` would do to them.\n" +
			"The exit status is 1 if a worker has no place now, and 2 if it could never run.",
		Example: "  launcherctl plan\n  launcherctl plan --config new.toml --json",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, options, err := a.loadNode()
			if err != nil {
				return err
			}
			preview, err := launcher.Preview(cmd.Context(), options)
			if err != nil {
				return err
			}
			for _, w := range c.Warnings {
				preview.Warnings = append(preview.Warnings, fleet.Remark{Message: w.String()})
			}
			if err := a.print(preview, func(w io.Writer) { printPlan(w, preview) }); err != nil {
				return err
			}
			return a.reportUnplaced(c, preview.Unplaced)
		},
	}
}

// loadNode reads the configuration for a command that makes no sense without one.
func (a *app) loadNode() (*config.Config, launcher.Options, error) {
	path := a.configFile()
	if path == "" {
		return nil, launcher.Options{}, usagef("there is no %s or %s: name a file with --config", paths.UserConfig(), paths.SystemConfig)
	}
	c, err := config.Load(path)
	if err != nil {
		return nil, launcher.Options{}, err
	}
	options, err := node.Options(c, findLauncherd())
	return c, options, err
}

func (a *app) reportUnplaced(c *config.Config, unplaced []fleet.Remark) error {
	if len(unplaced) == 0 {
		return nil
	}
	fmt.Fprintln(a.log, locate(c, unplaced))
	if slices.ContainsFunc(unplaced, func(r fleet.Remark) bool { return r.Invalid }) {
		return exitStatus(2)
	}
	return exitStatus(1)
}

// locate points each remark at its model's table. Replicas that say the same say it once.
func locate(c *config.Config, remarks []fleet.Remark) config.Problems {
	problems := config.Problems{}
	for _, r := range remarks {
		problems = append(problems, c.Locate(r.Model, r.Message))
	}
	return slices.Compact(problems)
}

func printPlan(w io.Writer, p fleet.Preview) {
	if len(p.Workers)+len(p.Unplaced) == 0 {
		fmt.Fprintln(w, "No worker would run.")
	}
	changes := map[string]string{"start": "would start", "keep": "is running", "replace": "would be replaced", "on-demand": "would start at the first request"}
	for _, worker := range p.Workers {
		where := "the CPU"
		if len(worker.Devices) > 0 {
			where = fmt.Sprintf("%s %s: %s", p.Kind.Noun(), fleet.JoinIndexes(worker.Devices), worker.Why)
		}
		fmt.Fprintf(w, "%s %s on %s\n", worker.ID, changes[worker.Change], where)
		if worker.Pool != "" {
			fmt.Fprintf(w, "    It is in the %s pool.\n", worker.Pool)
		}
		if t := worker.Tuned; t != nil {
			fmt.Fprintf(w, "    It has the tuned flags %s, from a sweep on %s with %.0f tokens in and %.0f out.\n",
				shell.Line(t.Flags...), t.At.Format(time.DateOnly), t.Workload.InputTokens, t.Workload.OutputTokens)
		}
		if worker.OnSpare {
			fmt.Fprintf(w, "    Those %ss are spare, so the old worker serves until the new one is ready.\n", p.Kind.Noun())
		} else if worker.Change == "replace" {
			fmt.Fprintln(w, "    The old worker finishes its requests and stops first.")
		}
	}
	for _, id := range p.Stopping {
		fmt.Fprintf(w, "%s is running, and would stop\n", id)
	}
	for _, model := range p.Outages {
		fmt.Fprintf(w, "Outage: %s would have no worker while it reloads, and its requests would wait in the queue.\n", model)
	}
	for _, warning := range p.Warnings {
		fmt.Fprintln(w, "warning:", strings.TrimPrefix(warning.Model+": "+warning.Message, ": "))
	}
	for _, worker := range p.Workers {
		fmt.Fprintf(w, "\n# %s\n", worker.ID)
		if worker.Dir != "" {
			fmt.Fprintln(w, "cd", shell.Word(worker.Dir))
		}
		for _, name := range slices.Sorted(maps.Keys(worker.Env)) {
			fmt.Fprintf(w, "%s=%s \\\n", name, shell.Word(worker.Env[name].String()))
		}
		fmt.Fprintln(w, shell.Line(worker.Argv...))
	}
}
