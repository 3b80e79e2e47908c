package sweep

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/tune/workload"
)

// A Bench is one worker that gets no requests but the sweep's.
type Bench interface {
	// Start starts the engine anew with flags over the model's own, and returns once it is ready.
	Start(ctx context.Context, flags []string) error
	// Send returns when the whole reply has come. Requests with different salts share no cached prefix.
	Send(ctx context.Context, r workload.Request, salt string) (Reply, error)
	Sample(ctx context.Context) (fleet.Sample, bool)

	// Evicted reports whether the engine that was last started has had to give up its devices.
	Evicted(ctx context.Context) bool
}

// A Reply is all that is kept of an answer.
type Reply struct {
	First         time.Time // of its first token
	Input, Output int       // tokens
	Hash          string    // of its output
}

// A SettingError from a Bench rules out the flags that it has, where any other error ends the sweep.
// It goes into the evidence, so it must not quote a request.
type SettingError struct{ Err error }

func (e SettingError) Error() string { return e.Err.Error() }

// A Sweep is a Config being carried out.
type Sweep struct {
	Config   Config
	Workload workload.Workload
	Bench    Bench
	Runs     []Run // so far

	Begin func(s Step, left time.Duration) // is told of each run, and how long the sweep should take from there
	End   func(Run) error                  // keeps it
}

// Run makes the runs that are missing. What it returns holds also after an error.
func (s *Sweep) Run(ctx context.Context) (Analysis, error) {
	for previous := (Step{}); ; {
		a := Analyse(s.Config, s.Runs)
		if a.Next == nil {
			return a, nil
		}
		s.Begin(*a.Next, s.timeFor(a.Left))
		began := time.Now()
		run, err := s.measure(ctx, *a.Next, previous.Stage != StageCurve || a.Next.Stage != StageCurve)
		switch {
		case ctx.Err() != nil:
			return a, context.Cause(ctx)
		case err != nil && s.Bench.Evicted(ctx): // which says nothing of its flags
			previous = Step{}
			continue
		case errors.As(err, new(SettingError)):
			run.Failure = err.Error()
		case err != nil:
			return a, fmt.Errorf("%v: %w", a.Next, err)
		}
		run.Step, run.Began, run.Took, run.Number = *a.Next, began, Seconds(time.Since(began).Seconds()), 1
		if len(s.Runs) > 0 {
			run.Number += s.Runs[len(s.Runs)-1].Number
		}
		if err := s.End(run); err != nil {
			return a, err
		}
		s.Runs, previous = append(s.Runs, run), run.Step
	}
}

// timeFor goes by the runs that began with a start, as most do.
func (s *Sweep) timeFor(runs int) time.Duration {
	var took []float64
	for i, r := range s.Runs {
		if r.Failure == "" && (i == 0 || r.Stage != StageCurve) {
			took = append(took, float64(r.Took))
		}
	}
	each := max(Seconds(quantile(took, 0.5)), s.Config.Warmup+s.Config.Trim+s.Config.Duration)
	return time.Duration(runs) * each.Duration()
}

// warmupClients are enough for an engine to batch.
const warmupClients = 2

func (s *Sweep) measure(ctx context.Context, step Step, restart bool) (Run, error) {
	if restart {
		if err := s.Bench.Start(ctx, slices.Clone(step.Flags)); err != nil {
			return Run{}, err
		}
		if _, err := newLoad(s, Step{Clients: warmupClients}, 0, s.Config.Warmup).drive(ctx); err != nil {
			return Run{}, err
		}
	}
	run, err := newLoad(s, step, s.Config.Trim, s.Config.Duration).drive(ctx)
	if err != nil {
		return Run{}, err
	}
	if rise, _ := run.Counted(); !s.Config.SharedCache && rise.PrefixHits > strayHits*rise.PrefixQueries {
		err = SettingError{fmt.Errorf("the cache should be cold, and %.0f of %.0f prompt tokens were found in it: this engine may ignore cache_salt, so add --no-enable-prefix-caching to its args",
			rise.PrefixHits, rise.PrefixQueries)}
	}
	return run, err
}

// strayHits is the share of cache hits that a cold run may have: a preempted request finds its own blocks again.
const strayHits = 0.01
