package dynamo

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

const (
	pollEvery = 250 * time.Millisecond

	// quiet is how long a withdrawn worker must have had no request, for every frontend to have heard.
	quiet = 2 * time.Second

	// transferLimit is how long a prefill worker waits for the caches that it has made to be fetched.
	transferLimit = 30 * time.Second
)

// A Client asks one of a deployment's processes about itself. A worker
// tells its health and metrics on its own port, and takes inferences only through a frontend.
type Client struct {
	vllm.Client
	Address  fleet.Address
	Role     fleet.Role
	Instance string
	Roster   func() fleet.Roster // the latest
}

// NewClient returns a client of a worker or a frontend.
func NewClient(w fleet.WorkerState, roster func() fleet.Roster) Client {
	return Client{vllm.NewClient(w.Address), w.Address, w.Role, w.Instance, roster}
}

// Identify returns a worker's instance id, or "" if it has none yet.
func (c Client) Identify(ctx context.Context) string {
	page, _ := c.Metrics(ctx) // without one there is no id
	return readOwn(page).instance
}

// Cards returns the entries of the frontend's /v1/models, or nil.
func (c Client) Cards(ctx context.Context) []json.RawMessage {
	client := vllm.NewClient(c.Roster().Frontend)
	defer client.Close()
	cards, _ := client.Models(ctx) // the gateway lists a model without its card too
	return cards
}

// Awaited names what a worker cannot serve without, and lacks through no fault of its own, or returns "".
func (c Client) Awaited() string {
	switch roster := c.Roster(); {
	case roster.Frontend == fleet.Address{}:
		return "its frontend"
	case !roster.Members[c.Instance].Unpaired:
		return ""
	case c.Role == fleet.Prefilling:
		return "a decode worker"
	}
	return "a prefill worker"
}

// Prove has a worker run an inference, and tries until the frontend has got one
// to it. It reports false if the worker cannot be asked for now. The error is
// ctx's or a *vllm.InferenceError. A frontend has only to be healthy.
func (c Client) Prove(ctx context.Context, model string) (bool, error) {
	if c.Role == fleet.Frontend {
		if !c.Healthy(ctx) {
			return false, errNoAnswer
		}
		return true, nil
	}
	for tick := time.Tick(pollEvery); ; {
		roster := c.Roster()
		if c.Awaited() != "" || !answers(ctx, roster.Frontend) {
			return false, ctx.Err()
		}
		if roster.Members[c.Instance].Serves {
			if proved, err := c.try(ctx, roster.Frontend, model); proved || isWorkers(err) {
				return proved, err
			}
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
}

// isWorkers reports whether a worker got an inference and failed it.
func isWorkers(err error) bool {
	failed, ok := errors.AsType[*vllm.InferenceError](err)
	if !ok || failed.Status() != http.StatusInternalServerError {
		return false
	}
	refusal, _ := ReadRefusal(failed.Status(), failed.Reply)
	return refusal == Final
}

var errNoAnswer = errors.New("the frontend is dead, frozen or shutting down")

func answers(ctx context.Context, frontend fleet.Address) bool {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	client := vllm.NewClient(frontend)
	defer client.Close()
	return client.Healthy(ctx)
}

func (c Client) try(ctx context.Context, frontend fleet.Address, model string) (bool, error) {
	client := vllm.NewClient(frontend).With(Extension, Pin(c.Role, c.Instance))
	defer client.Close()
	return client.Prove(ctx, model)
}

// AwaitDrained reports true once a worker that has had SIGTERM is off the roster and has
// nothing left to do, which it does not notice itself, and false if ctx ends first.
func (c Client) AwaitDrained(ctx context.Context) bool {
	for tick, busyAt := time.Tick(pollEvery), time.Now(); ; {
		page, err := c.Metrics(ctx)
		s, _ := ParseMetrics(page)
		if _, listed := c.Roster().Members[c.Instance]; err != nil || listed || s.Open > 0 {
			busyAt = time.Now()
		}
		lends := c.Role == fleet.Prefilling && s.KVUsage > 0
		if idle := time.Since(busyAt); idle >= transferLimit || idle >= quiet && !lends {
			return true
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return false
		}
	}
}
