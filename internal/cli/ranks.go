package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"launcherd/internal/api"
	"launcherd/internal/config"
	"launcherd/internal/events"
	"launcherd/internal/fleet"
	"launcherd/internal/node"
	"launcherd/internal/ranks"
)

func addRankFlags(flags *pflag.FlagSet) *ranks.Place {
	p := new(ranks.Place)
	flags.IntVar(&p.Nodes, "nnodes", 1, "spread the model over `N` nodes, each of which runs this command; only rank 0 runs COMMAND")
	flags.IntVar(&p.Rank, "node-rank", -1, "this node's `rank` among those, from 0 (default: as Slurm has it)")
	flags.StringVar(&p.Master, "master-addr", "", "the `host` of rank 0 (default: the Slurm step's first)")
	flags.IntVar(&p.Port, "master-port", 0, "the first of three `ports` there (default 29501; under Slurm, the step's own)")
	flags.Lookup("node-rank").DefValue = "0" // so that the help shows none
	return p
}

// runRank is `run` on one of the nodes that a model spans.
func (a *app) runRank(ctx context.Context, place ranks.Place, adhoc config.Adhoc, work func(*job) error) error {
	group, err := a.join(ctx, place, adhoc)
	if err != nil {
		return err
	}
	adhoc.Rank = group.Rank
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	context.AfterFunc(group.Life(), func() { abort(context.Cause(group.Life())) })
	j, err := a.startJob(ctx, adhoc)
	if err != nil {
		return failure(group.End(fmt.Errorf("rank %d: %w", group.Rank.Index, err)))
	}
	log := j.logPath(fleet.WorkerID{Model: j.model}, 1)
	go j.endOnFailure(group)
	context.AfterFunc(group.Life(), j.abandon)

	reason := ranks.ErrFinished
	if group.Rank.Headless() {
		fmt.Fprintf(a.log, "rank %d of %s has started\n", group.Rank.Index, j.model)
		<-j.ctx.Done()
		reason = fmt.Errorf("rank %d has been stopped", group.Rank.Index)
	} else {
		err = work(j)
	}
	if failed := failure(group.End(reason)); failed != nil {
		<-j.exited // the cause may be in any rank's log, and even in its last words
		err = fmt.Errorf("%w%s", failed, keepLog(log, fmt.Sprintf("Rank %d's log", group.Rank.Index)))
	}
	_ = j.stop() // why it has ended is known
	return err
}

func failure(reason error) error {
	if errors.Is(reason, ranks.ErrFinished) {
		return nil
	}
	return reason
}

func (a *app) join(ctx context.Context, place ranks.Place, adhoc config.Adhoc) (*ranks.Group, error) {
	place, err := place.Settle(ctx, os.Getenv)
	if err != nil {
		return nil, usageError{err}
	}
	adhoc.Key = "the job's own" // which startJob makes; with one, the configuration's are not read
	c, err := a.situate(adhoc).Load()
	if err != nil {
		return nil, err
	} else if len(c.Models) > 1 || cmp.Or(adhoc.Replicas, "1") != "1" {
		return nil, usagef("--nnodes spreads one worker of one model over the nodes: name the model, and leave out --replicas")
	}
	devices, err := countDevices(ctx, c)
	if err != nil {
		return nil, err
	}
	m := c.Models[0]
	settings := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %v", m.Source, m.Args, m.Speculative, m.Parallel))
	progress := a.progress()
	defer progress.Done()
	return ranks.Join(ctx, place, ranks.Offer{Devices: devices, Settings: fmt.Sprintf("%x", settings)}, progress.Set)
}

func countDevices(ctx context.Context, c *config.Config) (int, error) {
	if jobWithoutGPUs() {
		return 0, nil
	}
	read, err := node.Inventory(c, findLauncherd())
	if err != nil {
		return 0, err
	}
	inventory, err := read(ctx)
	if inventory.Kind == fleet.TPU {
		return 0, usagef("--nnodes is for GPUs, and this node has TPUs, whose hosts launcherd cannot join into a slice: leave it out, and serve a model that fits one host")
	}
	return usableDevices(inventory, c.Models[0].Devices), err
}

// usableDevices leaves out those that the model's list does, and those with
// a hold, which is how the ones outside CUDA_VISIBLE_DEVICES are listed.
func usableDevices(inventory fleet.Inventory, listed []int) (count int) {
	for _, d := range inventory.Devices {
		if d.Hold.Reason == "" && (len(listed) == 0 || slices.Contains(listed, d.Index)) {
			count++
		}
	}
	return count
}

// firstTryOver is the wait of a rank, which has no second try. One that is ready
// only for a moment may never be seen so, and its end is then left to endOnFailure.
func firstTryOver(m api.Model, workers []api.Worker) (bool, error) {
	ready, err := allReady(m, workers)
	ended := slices.ContainsFunc(workers, func(w api.Worker) bool { return w.State == fleet.Failed || w.Attempt > 1 })
	return ready || ended && err == nil, err
}

// endOnFailure ends the group when this node's engine fails, since no rank can be restarted alone.
func (j *job) endOnFailure(group *ranks.Group) {
	feed := eventFeed{client: j.client}
	_ = feed.follow(group.Life(), func(entries []events.Entry) { // the launcher's own end is seen elsewhere
		for _, e := range entries {
			if e.Kind == "crashed" || e.Kind == "hung" || e.Kind == "failed" {
				_ = group.End(fmt.Errorf("rank %d: %s", group.Rank.Index, tellEvent(e)))
			}
		}
	})
}

// abandon stops the launcher without a drain, which is what a second signal asks for.
func (p *private) abandon() {
	for p.cmd.Process.Signal(syscall.SIGTERM) == nil {
		time.Sleep(pollEvery)
	}
}
