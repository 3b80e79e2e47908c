package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"launcherd/internal/api"
	"launcherd/internal/tune/evidence"
	"launcherd/internal/tune/sweep"
	"launcherd/internal/tune/workload"
)

// measureFlags say what a sweep or a comparison sends, and for how long.
type measureFlags struct {
	input, output          workload.Length
	requests, trace        string
	live                   bool
	seed                   uint64
	cache                  string
	clients, repeats       int
	warmup, trim, duration time.Duration
	out                    string
	offline, apply         bool
}

const maxRepeats = 100

func (m *measureFlags) register(cmd *cobra.Command) {
	f := cmd.Flags()
	f.Float64Var(&m.input.Mean, "isl-mean", 512, "the mean `tokens` of a made-up prompt")
	f.Float64Var(&m.input.Std, "isl-std", 0, "their standard deviation, in `tokens`")
	f.Float64Var(&m.output.Mean, "osl-mean", 128, "the mean `tokens` of its reply")
	f.Float64Var(&m.output.Std, "osl-std", 0, "their standard deviation, in `tokens`")
	f.StringVar(&m.requests, "requests", "", "send the requests of this JSON Lines `file`")
	f.StringVar(&m.trace, "trace", "", "send the lengths of this `file`, in Mooncake's or Azure's format")
	f.BoolVar(&m.live, "live", false, "send the lengths of the traffic that the model has served")
	f.StringVar(&m.cache, "cache", "", "the prefix cache's `mode`: cold, or shared among a run's requests (default: shared for a file, else cold)")
	f.Uint64Var(&m.seed, "seed", 42, "the `number` that decides prompts, arrivals and sampling")
	f.IntVar(&m.repeats, "repeats", 3, "the `number` of runs of each setting that is in contention")
	f.DurationVar(&m.warmup, "warmup", 15*time.Second, "light load after each start")
	f.DurationVar(&m.trim, "trim", 15*time.Second, "the start of each run, which is not measured")
	f.DurationVar(&m.duration, "duration", 90*time.Second, "the measured part of each run")
	f.StringVarP(&m.out, "out", "o", "", "the `folder` for the evidence (default "+cmd.Name()+"-MODEL)")
	f.BoolVar(&m.offline, "offline", false, "take the model's only worker even if it has requests")
}

// complete checks the flags, and puts them in c. The workload is yet to come.
func (m measureFlags) complete(cmd *cobra.Command, c *sweep.Config) error {
	lengths := slices.ContainsFunc([]string{"isl-mean", "isl-std", "osl-mean", "osl-std"}, cmd.Flags().Changed)
	sources := slices.DeleteFunc([]bool{lengths, m.requests != "", m.trace != "", m.live}, func(given bool) bool { return !given })
	within := func(v, least float64) bool { return v >= least && v <= workload.MaxTokens }
	switch {
	case len(sources) > 1:
		return usagef("give one workload: lengths, --requests, --trace or --live")
	case !within(m.input.Mean, 1) || !within(m.output.Mean, 1):
		return usagef("--isl-mean and --osl-mean take from 1 to %d tokens", workload.MaxTokens)
	case !within(m.input.Std, 0) || !within(m.output.Std, 0):
		return usagef("--isl-std and --osl-std take from 0 to %d tokens", workload.MaxTokens)
	case !slices.Contains([]string{"", "cold", "shared"}, m.cache):
		return usagef("--cache is %q; give cold or shared", m.cache)
	case m.clients < 0 || m.clients > sweep.MaxClients:
		return usagef("--clients is %d; give from 1 to %d", m.clients, sweep.MaxClients)
	case m.repeats < 1 || m.repeats > maxRepeats:
		return usagef("--repeats is %d; give from 1 to %d", m.repeats, maxRepeats)
	case m.duration <= 0 || min(m.warmup, m.trim) < 0 || max(m.warmup, m.trim, m.duration) > time.Hour:
		return usagef("--warmup, --trim and --duration take up to an hour each, and --duration more than nothing")
	}
	c.Clients, c.Repeats = m.clients, m.repeats
	c.Warmup, c.Trim, c.Duration = sweep.Seconds(m.warmup.Seconds()), sweep.Seconds(m.trim.Seconds()), sweep.Seconds(m.duration.Seconds())
	c.SharedCache = m.cache == "shared" || m.cache == "" && cmp.Or(m.requests, m.trace) != ""
	return nil
}

func (m measureFlags) workload(ctx context.Context, client *api.Client, c sweep.Config) (w workload.Workload, err error) {
	switch {
	case m.live:
		return m.liveWorkload(ctx, client, c.Model)
	case m.requests != "":
		w, err = workload.ReadRequests(m.requests, m.seed)
	case m.trace != "":
		w, err = workload.ReadTrace(m.trace, m.seed, c.Rate > 0)
	default:
		w = workload.Of(workload.Spec{Kind: workload.Synthetic, Input: m.input, Output: m.output, Seed: m.seed})
	}
	if err != nil {
		return w, usageError{err}
	}
	return w, nil
}

// liveWorkload keeps to the lengths that a sweep began with, since the traffic moves on.
func (m measureFlags) liveWorkload(ctx context.Context, client *api.Client, model string) (workload.Workload, error) {
	if begun, err := evidence.ConfigIn(m.out); err == nil && begun.Workload.Kind == workload.Live {
		begun.Workload.Seed = m.seed
		return workload.Of(begun.Workload), nil
	}
	seen, err := client.Served(ctx, model)
	if err != nil {
		return workload.Workload{}, err
	}
	if err := seen.Enough(); err != nil {
		return workload.Workload{}, fmt.Errorf("%w; send more, or give lengths with --isl-mean and --osl-mean", err)
	}
	return workload.Of(workload.Spec{
		Kind: workload.Live, Seed: m.seed,
		Input: workload.Length{Mean: max(1, seen.Prompt.Mean), Std: seen.Prompt.Std}, Output: workload.Length{Mean: max(1, seen.Reply.Mean), Std: seen.Reply.Std},
	}), nil
}
