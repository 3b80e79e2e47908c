package gateway_test

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"launcherd/internal/fleet"
)

func TestG1EveryWayOfEndingGivesItsPlaceBack(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		const limit, requests = 32, 1000
		r.limits.MaxConcurrency, r.limits.QueueWait = limit, 20*time.Second
		answers := []http.HandlerFunc{ok, hang, crash, streams(token + done), streams(token, hang), streams(token, crash), streams("", crash)}
		asked := func(w http.ResponseWriter, r *http.Request) {
			n, _ := strconv.Atoi(r.Header.Get("X-Answer"))
			answers[n](w, r)
		}
		r.serve(r.worker(asked), r.worker(asked), absent())

		var clients sync.WaitGroup
		for i := range requests {
			clients.Go(func() {
				ctx, leave := context.WithTimeout(t.Context(), time.Duration(i%40)*time.Second)
				defer leave()
				<-r.start(ctx, hello, "X-Answer", strconv.Itoa(i%len(answers)))
			})
		}
		clients.Wait()
		synctest.Wait()
		for _, gauge := range []string{"in_flight_requests", "queue_requests", "queue_bytes"} {
			equal(t, gauge, r.metric(gauge+`{model="m"}`), 0)
		}

		for range limit + 1 {
			r.start(t.Context(), hello, "X-Answer", "1")
		}
		synctest.Wait()
		equal(t, "in flight", r.metric(`in_flight_requests{model="m"}`), limit)
	})
}

func TestG2EveryRouteIsCountedAcrossChangesOfModels(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		release := make(chan struct{})
		w := r.worker(func(http.ResponseWriter, *http.Request) { <-release })
		r.serve(w)
		for i, path := range forwarded {
			for range 10 {
				go r.do(r.requestFor(path))
			}
			r.route(0, routesTo(w))
			r.get("/ready").is(t, 200)
			synctest.Wait()
			equal(t, "in flight after "+path, r.metric(`in_flight_requests{model="m"}`), float64(10*(i+1)))
		}
		close(release)
		synctest.Wait()
		equal(t, "in flight", r.metric(`in_flight_requests{model="m"}`), 0)
		for _, path := range forwarded {
			equal(t, path, r.metric(`requests_total{code="200",model="m",route="`+path+`"}`), 10)
		}
	})
}

func TestG4OnlyTheWindowLimitsConnections(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.limits.MaxConcurrency = 512
		w := r.worker(hang)
		r.serve(w)
		for range 520 {
			r.start(t.Context(), hello)
		}
		synctest.Wait()
		equal(t, "requests at the worker", len(w.requests()), 512)
		equal(t, "window", r.metric(`window_requests{model="m"}`), 512)
	})
}

func TestOverloadIsA429AndNoWorkerA503(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.limits.MaxConcurrency, r.limits.QueueRequests = 1, 0
		r.serve(r.worker(hang))
		r.start(t.Context(), hello)
		synctest.Wait()
		busy := r.post(chatPath, hello).refuses(t, 429, "max_requests")
		r.route(0, fleet.Routes{Reason: "it ran out of memory"})
		down := r.post(chatPath, hello).refuses(t, 503, "it ran out of memory")
		for reason, got := range map[string]reply{"queue_full": busy, "no_workers": down} {
			if seconds, _ := strconv.Atoi(got.header.Get("Retry-After")); seconds < 1 {
				t.Errorf("%s: Retry-After is %q", reason, got.header.Get("Retry-After"))
			}
			r.reaches(`rejections_total{model="m",reason="`+reason+`"}`, 1)
		}
	})
}

func TestPlaceIsFreeByTheTimeTheClientHasItsLastEvent(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.serve(r.worker(streams(token+done, hang)))
		r.start(t.Context(), hello)
		synctest.Wait()
		equal(t, "in flight", r.metric(`in_flight_requests{model="m"}`), 0)
	})
}

func TestTimesRunFromArrival(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		gate := r.add(fleet.Model{Name: "m"}, fleet.Routes{Coming: true})
		result := r.start(t.Context(), hello)
		time.Sleep(time.Second)
		routes := routesTo(r.worker(streams(keepAlive, func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(2 * time.Second)
			send(w, token)
			time.Sleep(4 * time.Second)
			send(w, done)
		})))
		r.route(0, routes)
		(<-result).is(t, 200)
		r.reaches(`queue_wait_seconds_sum{model="m"}`, 1)
		r.reaches(`time_to_first_token_seconds_sum{model="m"}`, 3)
		r.reaches(`request_duration_seconds_sum{model="m"}`, 7)

		r.reaches(`signal_fresh{model="m"}`, 0)
		for tokens := range 2 {
			gate.Observe(map[fleet.Attempt]fleet.Sample{routes.Serving[0].Attempt: {GenerationTokens: float64(tokens)}})
		}
		r.reaches(`signal_fresh{model="m"}`, 1)
	})
}

func TestMetricsAreWellFormedAndHoldNoClientText(t *testing.T) {
	r := onSockets(t)
	r.serve(r.worker(streams(token + done)))
	r.post(chatPath, `{"model":"chat"}`).is(t, 200)
	r.post(chatPath, `{"model":"private"}`).is(t, 404)
	r.post("/private", hello).is(t, 404)
	r.reaches(`requests_total{code="404",model="",route="unknown"}`, 1)
	r.reaches(`rejections_total{model="",reason="model_not_found"}`, 1)
	if page := r.get("/metrics").body; strings.Contains(page, "private") || strings.Contains(page, `"chat"`) {
		t.Errorf("a client's text is in:\n%s", page)
	}
	problems, err := testutil.GatherAndLint(r.registry)
	if err != nil || len(problems) > 0 {
		t.Errorf("lint: %v, %v", problems, err)
	}
}

func BenchmarkRequest(b *testing.B) {
	for name, c := range map[string]struct{ request, capture string }{
		"small": {sized(1 << 10), "chat"}, "long": {sized(128 << 10), "chat"}, "stream": {hello, "chat-stream"},
	} {
		b.Run(name, func(b *testing.B) {
			r := onSockets(b)
			r.serve(&worker{address: r.listen("unix", &http.Server{Handler: replays(captured(b, c.capture), 1<<20)})})
			b.ReportAllocs()
			for b.Loop() {
				r.post(chatPath, c.request).is(b, 200)
			}
		})
	}
}
