// Package startup follows an engine from its launch until it serves. It gives
// up on lack of progress and never on a fixed clock, since a download or a
// compilation may rightly take hours.
package startup

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/internal/proctree"
	"launcherd/launcher/internal/record"
)

const (
	pollEvery = 100 * time.Millisecond // the log and the socket
	workEvery = time.Second            // /proc, which costs more
)

// An Engine is a launched engine to be followed.
type Engine struct {
	Record       record.Record
	Shim         int // the process that it runs below
	Address      fleet.Address
	Name         string // that it serves
	StallTimeout time.Duration
	OnStep       func(step string)
}

// A Failure is a start that has to be ended, since it will not end by itself.
type Failure struct{ fleet.Diagnosis }

func (f *Failure) Error() string { return f.Reason }

// Await returns the engine's list of models once it serves and has answered a
// real request. Its error is the context's or a *Failure.
func (e Engine) Await(ctx context.Context) ([]json.RawMessage, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var proving atomic.Bool
	go func() { cancel(e.watchProgress(ctx, &proving)) }()

	client := vllm.NewClient(e.Address)
	defer client.Close()
	for tick := time.Tick(pollEvery); ; {
		listening, err := e.listening()
		if err != nil {
			return nil, err
		}
		if listening && client.Healthy(ctx) {
			break
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	proving.Store(true)
	if err := e.prove(ctx, client); err != nil {
		return nil, err
	}
	log, _, _ := e.Record.Tail(vllm.DiagnosedTail)
	if why, lost := vllm.LostTPU(log); lost {
		return nil, &Failure{why}
	}
	cards, _ := client.Models(ctx) // the gateway lists a model without its card too
	return cards, context.Cause(ctx)
}

// listening reports whether it is safe to ask the engine's address. A port may
// belong to another server, or be shared with one, whose answers would pass for the engine's.
func (e Engine) listening() (bool, error) {
	if e.Address.Network != "tcp" {
		return true, nil
	}
	port := int(netip.MustParseAddrPort(e.Address.Addr).Port())
	sockets := proctree.Listeners(port)
	if len(sockets) == 0 || proctree.Below(e.Shim).Owns(sockets) {
		return len(sockets) > 0, nil
	}
	if len(proctree.Listeners(port)) == 0 { // it was the engine's, and the engine has just ended
		return false, nil
	}
	return false, &Failure{fleet.Diagnosis{Reason: fmt.Sprintf("another program listens on port %d, so the next attempt takes another port", port)}}
}

// watchProgress reports each step of the start, and returns if it stalls.
func (e Engine) watchProgress(ctx context.Context, proving *atomic.Bool) error {
	var (
		log    vllm.Startup
		offset int64
		step   string
		stall  = newStallWatch(time.Now(), e.StallTimeout)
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
			if proving.Load() {
				current = "answering its first request"
			}
			if current != step {
				step = current
				e.OnStep(step)
			}
		case now := <-work:
			if silent := stall.observe(now, log.Progress(), proctree.Below(e.Shim).Work()); silent > 0 {
				return &Failure{fleet.Diagnosis{
					Reason: fmt.Sprintf("the engine made no progress for %s while %s; if that step is rightly so slow, raise `stall_timeout`",
						silent.Round(time.Second), step),
					Line: log.LastLine(),
				}}
			}
		}
	}
}
