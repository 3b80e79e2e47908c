// Package startup follows an engine from its launch until it serves. It gives
// up on lack of progress and never on a fixed clock, since a download or a
// compilation may rightly take hours.
package startup

import (
	"context"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"launcherd/internal/engine/container"
	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/internal/proctree"
	"launcherd/launcher/internal/record"
)

const (
	pollEvery = 100 * time.Millisecond // the log and the socket
	workEvery = time.Second            // /proc, which costs more

	// pullSilence allows for one large layer, of which nothing is told until it has come.
	pullSilence = time.Hour
)

// An Engine is a launched engine to be followed.
type Engine struct {
	Record       record.Record
	Shim         int               // the process that it runs below
	Container    *container.Handle // nil unless it runs in one
	Address      fleet.Address
	Name         string // that it serves
	StallTimeout time.Duration
	OnStep       func(step string)

	// For a part of a Dynamo deployment.
	Role   fleet.Role
	Roster func() fleet.Roster
	OnIdle func(idles bool) // whether it has loaded, and waits for another part
}

// A Failure is a start that has to be ended, since it will not end by itself.
type Failure struct{ fleet.Diagnosis }

func (f *Failure) Error() string { return f.Reason }

// A step is one that the log does not tell of.
type step struct {
	name  string
	idles bool // it is for another process to make progress
}

var proving = &step{name: "answering its first request"}

// Await returns what the engine says of itself, once it serves and has answered a
// real request. Its error is the context's or a *Failure.
func (e Engine) Await(ctx context.Context) (record.Ready, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var late atomic.Pointer[step]
	go func() { cancel(e.watchProgress(ctx, &late)) }()

	client := vllm.NewClient(e.Address)
	defer client.Close()
	for tick := time.Tick(pollEvery); ; {
		listening, err := e.listening()
		if err != nil {
			return record.Ready{}, err
		}
		if listening && client.Healthy(ctx) {
			break
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return record.Ready{}, context.Cause(ctx)
		}
	}
	if e.Role != "" {
		return e.join(ctx, &late)
	}
	late.Store(proving)
	if err := e.prove(ctx, client); err != nil {
		return record.Ready{}, err
	}
	log, _, _ := e.Record.Tail(vllm.DiagnosedTail)
	if why, lost := vllm.LostTPU(log); lost {
		return record.Ready{}, &Failure{why}
	}
	cards, _ := client.Models(ctx) // the gateway lists a model without its card too
	return record.Ready{Cards: cards}, context.Cause(ctx)
}

// Processes returns the engine's own.
func (e Engine) Processes() proctree.Tree {
	if e.Container != nil {
		return e.Container.Processes()
	}
	return proctree.Below(e.Shim)
}

// listening reports whether it is safe to ask the engine's address. A port may
// belong to another server, or be shared with one, whose answers would pass for the engine's.
func (e Engine) listening() (bool, error) {
	if e.Address.Network != "tcp" {
		return true, nil
	}
	port := int(netip.MustParseAddrPort(e.Address.Addr).Port())
	sockets := proctree.Listeners(port)
	if len(sockets) == 0 || e.Processes().Owns(sockets) {
		return len(sockets) > 0, nil
	}
	if len(proctree.Listeners(port)) == 0 { // it was the engine's, and the engine has just ended
		return false, nil
	}
	return false, &Failure{fleet.Diagnosis{Reason: fmt.Sprintf("another program listens on port %d, so the next attempt takes another port", port)}}
}

// watchProgress reports each step of the start, and returns if it stalls.
func (e Engine) watchProgress(ctx context.Context, late *atomic.Pointer[step]) error {
	var (
		log     vllm.Startup
		offset  int64
		shown   string
		pulling bool
		stall   = newStallWatch(time.Now(), e.StallTimeout)
	)
	poll, work := time.Tick(pollEvery), time.Tick(min(workEvery, e.StallTimeout/4))
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-poll:
			if text, next, err := e.Record.Follow(offset); err == nil {
				_, _ = log.Write(text)
				offset = next
			}
			current := log.Phase()
			if s := late.Load(); s != nil {
				current = s.name
			}
			if pulling = e.Container != nil && !log.Begun() && container.Pulling(log.LastLine()); pulling {
				current = "pulling the image" // anyone may see a step, so it does not quote the log
			}
			if current != shown {
				shown = current
				e.OnStep(shown)
			}
		case now := <-work:
			if stall.limit = e.StallTimeout; pulling {
				stall.limit = max(stall.limit, pullSilence)
			}
			if s := late.Load(); s != nil && s.idles {
				stall = newStallWatch(now, e.StallTimeout)
			} else if silent := stall.observe(now, log.Progress(), e.Processes().Work()); silent > 0 {
				return &Failure{fleet.Diagnosis{
					Reason: fmt.Sprintf("the engine made no progress for %s while %s; if that step is rightly so slow, raise `stall_timeout`",
						silent.Round(time.Second), shown),
					Line: log.LastLine(),
				}}
			}
		}
	}
}
