package gateway_test

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/openai/openai-go/v3"

	"launcherd/internal/fleet"
)

const (
	keepAlive      = ": keep-alive\n\n"
	chatFault      = `data: {"error": {"message": "x", "type": "InternalServerError", "param": null, "code": 500}}` + "\n\n" + done
	anthropicFault = "event: error\n" + `data: {"type":"error","error":{"type":"api_error","message":"x"}}` + "\n\n"
)

func TestUnansweredRequestMovesToAnotherWorker(t *testing.T) {
	for name, fail := range map[string]http.HandlerFunc{
		"killed before headers":  crash,
		"killed after headers":   streams("", crash),
		"killed in first event":  streams("data: {", crash),
		"killed before the body": func(w http.ResponseWriter, r *http.Request) { send(w, ""); crash(w, r) },
		"empty stream":           streams(""),
		"dead engine":            replays(captured(t, "engine-killed-unary"), 1<<20),
		"dead engine's event":    streams(chatFault),
		"dead engine's messages": streams(anthropicFault),
	} {
		t.Run(name, func(t *testing.T) {
			r := onSockets(t)
			first, second := r.worker(fail), r.worker(streams(token+done))
			first.sick.Store(true)
			gate := r.serve(first, second)
			equal(t, "reply", r.post(chatPath, `{"model":"chat"}`, "X-Request-Id", "mine").is(t, 200).body, token+done)
			equal(t, "requests at the first", len(first.requests()), 1)
			equal(t, "body at the second", second.last(t).body, `{"model":"m"}`)
			equal(t, "listed with the crash", gate.Requests(routesTo(first).Serving[0].Attempt)[0].ID, "mine")
			r.reaches(`moves_total{model="m"}`, 1)
			r.reaches(`in_flight_requests{model="m"}`, 0)
		})
	}
}

func TestHealthyWorkersErrorIsItsAnswer(t *testing.T) {
	for _, name := range []string{"engine-killed-unary", "completions-stream-keepalive"} {
		r, want := onSockets(t), captured(t, name)
		spare := r.worker(ok)
		r.serve(r.worker(replays(want, 1<<20)), spare)
		equal(t, "reply", r.post(chatPath, hello).is(t, want.status).body, want.body)
		equal(t, "requests at the other worker", len(spare.requests()), 0)
	}
}

func TestRequestThatKillsWorkersKillsOnlyTwo(t *testing.T) {
	r := onSockets(t)
	var lethal atomic.Bool
	var killed atomic.Int64
	workers := make([]*worker, 6)
	for i := range workers {
		workers[i] = r.worker(func(_ http.ResponseWriter, r *http.Request) {
			if lethal.Load() {
				killed.Add(1)
				r.Context().Value(http.ServerContextKey).(*http.Server).Close()
			}
		})
	}
	r.serve(workers...)
	for range workers {
		r.post(chatPath, hello).is(t, 200) // so that each death looks like a stale connection
	}
	lethal.Store(true)
	_, err := r.official().Chat.Completions.New(t.Context(), openai.ChatCompletionNewParams{Model: "m"})
	if got, ok := errors.AsType[*openai.Error](err); !ok || got.StatusCode != http.StatusBadGateway || !strings.Contains(got.Message, "two workers") {
		t.Errorf("got %v, want a 502", err)
	}
	equal(t, "workers killed, with the client's retries on", killed.Load(), 2)
	r.reaches(`rejections_total{model="m",reason="worker_failed"}`, 1)
}

func TestFailureToConnectDoesNotUseUpTheMove(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		var tries atomic.Int64
		crashOnce := func(w http.ResponseWriter, r *http.Request) {
			if tries.Add(1) == 1 {
				crash(w, r)
			}
		}
		r.serve(absent(), absent(), r.worker(crashOnce), absent(), r.worker(crashOnce))
		r.post(chatPath, hello).is(t, 200)
		r.reaches(`moves_total{model="m"}`, 4)
	})
}

func TestFailuresToConnectAreBounded(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.serve(absent())
		equal(t, "Retry-After", r.post(chatPath, hello).refuses(t, 503, "cannot connect").header.Get("Retry-After"), "1")
		r.reaches(`in_flight_requests{model="m"}`, 0)
	})
}

func TestRequestOnTheOnlyWorkerWaitsForItsReplacement(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.serve(r.worker(crash))
		result := r.start(t.Context(), hello)
		synctest.Wait()
		r.route(0, fleet.Routes{Coming: true})
		time.Sleep(3 * time.Minute)
		next := routesTo(r.worker(ok))
		next.Serving[0].Attempt.Number++
		r.route(0, next)
		(<-result).is(t, 200)
	})
}

func TestKeepAliveCommentsPassAndAreNoAnswer(t *testing.T) {
	for want, second := range map[string]http.HandlerFunc{
		token + done:               streams(token + done),
		"two workers":              crash,
		"engine is currently busy": replays(captured(t, "error-503-queue-full"), 1<<20),
	} {
		r := onSockets(t)
		r.serve(r.worker(streams(keepAlive, crash)), r.worker(second))
		if got := r.post(chatPath, hello); !strings.HasPrefix(got.body, keepAlive+"data: {") || !strings.Contains(got.body, want) {
			t.Errorf("got %q, want a comment and then an event with %q", got.body, want)
		}
	}
}

func TestF5IdleConnectionsAreDroppedBeforeTheEngineDropsThem(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		w := r.worker(ok)
		r.serve(w)
		for range 3 {
			r.post(chatPath, hello).is(t, 200)
			time.Sleep(2 * time.Second)
			equal(t, "connections while in use", w.conns.Load(), 1)
		}
		time.Sleep(2 * time.Second)
		equal(t, "connections after 4 s", w.conns.Load(), 0)
	})
}

func TestF5RequestThatMeetsAStaleConnectionIsNotLost(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		used := map[any]bool{}
		r.serve(r.worker(func(w http.ResponseWriter, r *http.Request) {
			conn := r.Context().Value(connKey{})
			if used[conn] {
				crash(w, r)
			}
			used[conn] = true
		}))
		for range 6 {
			r.post(chatPath, hello).is(t, 200)
			time.Sleep(time.Second)
		}
		r.reaches(`moves_total{model="m"}`, 0)
	})
}

func TestIdleConnectionsOfAWorkerThatIsGoneAreDropped(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		w := r.worker(ok)
		r.serve(w)
		r.post(chatPath, hello).is(t, 200)
		synctest.Wait()
		r.route(0, routesTo(w))
		synctest.Wait()
		equal(t, "connections while it serves", w.conns.Load(), 1)
		r.route(0, fleet.Routes{})
		synctest.Wait()
		equal(t, "connections once it is gone", w.conns.Load(), 0)
	})
}
