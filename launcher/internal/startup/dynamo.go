package startup

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"launcherd/internal/engine/dynamo"
	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/launcher/internal/record"
)

// join follows a healthy part of a Dynamo deployment the rest of its way. A worker
// is proved through the frontend, and where the roles are apart only together with one of the other.
func (e Engine) join(ctx context.Context, late *atomic.Pointer[step]) (record.Ready, error) {
	if e.Role == fleet.Frontend {
		return record.Ready{}, nil
	}
	client := dynamo.NewClient(fleet.WorkerState{Role: e.Role, Address: e.Address}, e.Roster)
	defer client.Close()
	for tick, idles := time.Tick(pollEvery), false; ctx.Err() == nil; <-tick {
		if client.Instance == "" {
			client.Instance = client.Identify(ctx)
			continue
		}
		awaited := client.Awaited()
		if idles != (awaited != "") {
			idles = !idles
			e.OnIdle(idles)
		}
		if idles {
			late.Store(&step{"waiting for " + awaited, true})
			continue
		}
		late.Store(proving)
		proved, err := client.Prove(ctx, e.Name)
		if failed, ok := errors.AsType[*vllm.InferenceError](err); ok {
			return record.Ready{}, e.explain(failed, false) // the frontend keeps a worker's words from its clients
		} else if proved {
			return record.Ready{Instance: client.Instance, Cards: client.Cards(ctx)}, context.Cause(ctx)
		}
	}
	return record.Ready{}, context.Cause(ctx)
}
