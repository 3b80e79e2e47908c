package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strconv"
	"syscall"
	"time"

	"launcherd/internal/bench/load"
)

const (
	mostStreams = 2000
	tries       = 5 // for a measurement that a busy moment may have spoiled
)

// A scenario is one load, and the most that launcherd should cost under it.
type scenario struct {
	name, measure, unit string
	load                load.Load
	ofRouter, ofHAProxy float64
}

var scenarios = []scenario{
	{"small", "CPU per small request", "µs", load.Requests{Clients: 64, Size: 1000}, 0.5, 1.75},
	{"long", "CPU per 128 kB request", "µs", load.Requests{Clients: 16, Size: 128_000}, 0.3, 1.5},
	{"stream", "CPU per streamed event", "µs", load.Streams{Count: 256, Gap: 20 * time.Millisecond}, 0.9, 1.1},
	{"hold", "Memory per open stream", "kB", load.Hold{Count: mostStreams, Gap: 500 * time.Millisecond}, 0.85, 7},
}

// A comparison measures each gateway under each scenario, over and over.
type comparison struct {
	gateways  []gateway
	scenarios []scenario
	rounds    int
	duration  time.Duration
	lenient   bool   // keep a measurement whose events were bunched
	profile   string // where perf records launcherd, if anywhere

	results map[cell]figures
	bunched int // measurements kept by lenience
}

type cell struct{ gateway, scenario string }

type figures struct{ cost, median, p99 series }

// run takes the gateways in turn within each round, and starts each round with another.
func (c *comparison) run(ctx context.Context) error {
	c.results = map[cell]figures{}
	for round := range c.rounds {
		for _, s := range c.scenarios {
			for i := range c.gateways {
				g := c.gateways[(i+round)%len(c.gateways)]
				if _, untimed := s.load.(load.Hold); untimed && g.role == none {
					continue
				}
				result, err := c.measure(ctx, g, s)
				if err != nil {
					return fmt.Errorf("%s, %s: %w", g.name, s.name, err)
				}
				c.record(cell{g.name, s.name}, result)
				if g.role != none {
					log.Printf("round %d of %d  %-6s  %-14s %8s %s", round+1, c.rounds, s.name, g.name, figure(result.Cost), s.unit)
				}
			}
		}
	}
	return nil
}

func (c *comparison) record(at cell, result load.Result) {
	f := c.results[at]
	f.cost = append(f.cost, result.Cost)
	if latencies := series(result.Latencies); len(latencies) > 0 {
		f.median, f.p99 = append(f.median, latencies.median()), append(f.p99, latencies.quantile(0.99))
	}
	c.results[at] = f
}

func (c *comparison) measure(ctx context.Context, g gateway, s scenario) (result load.Result, err error) {
	for range tries {
		result, err = c.try(ctx, g, s)
		uneven := errors.Is(err, load.ErrUneven)
		// A peer now and then loses a stream. Only launcherd gets no second chance at that.
		if err == nil || ctx.Err() != nil || !uneven && g.role == ours {
			return result, err
		}
		log.Printf("%s: %v", g.name, err)
		if uneven && c.lenient {
			c.bunched++
			return result, nil
		}
	}
	if errors.Is(err, load.ErrUneven) {
		err = fmt.Errorf("%w; --lenient accepts this", err)
	}
	return result, err
}

// try gives the scenario fresh processes, so that none inherits another's heap or prefix index.
func (c *comparison) try(ctx context.Context, g gateway, s scenario) (load.Result, error) {
	r, err := newRig()
	if err != nil {
		return load.Result{}, err
	}
	defer r.close()
	p, target, err := g.start(ctx, r)
	if err != nil {
		return load.Result{}, err
	}
	target.Usage = p.usage
	if g.role == none {
		target.Usage = func() (load.Usage, error) { return load.Usage{}, nil }
	}
	if g.role == ours && c.profile != "" {
		if err := r.profile(ctx, p, c.profile); err != nil {
			return load.Result{}, err
		}
	}
	return s.load.Run(ctx, target, c.duration)
}

// profile samples p's stacks, the kernel's included, until the rig is closed.
func (r *rig) profile(ctx context.Context, p *process, file string) error {
	perf, err := r.start(syscall.SIGINT, []string{"HOME=" + r.dir}, "perf", "record", "-g", "--no-buildid", "--output", file, "--pid", strconv.Itoa(p.Process.Pid))
	if err != nil {
		return err
	}
	// It says nothing when it has attached, but ends at once if it may not.
	attached := time.Now().Add(time.Second)
	return perf.await(ctx, startPatience, func() error {
		if time.Now().Before(attached) {
			return errors.New("it has not attached")
		}
		return nil
	})
}
