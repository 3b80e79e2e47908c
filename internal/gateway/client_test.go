package gateway_test

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestF2LongAnswersAreNotCut(t *testing.T) {
	slowly := func(first, second string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			for _, text := range []string{first, second} {
				time.Sleep(6 * time.Minute)
				send(w, text)
			}
			time.Sleep(6 * time.Minute)
		}
	}
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.serve(r.worker(streams(token, slowly(token, done))), r.worker(slowly("{", "}")))
		equal(t, "stream", r.post(chatPath, hello).is(t, 200).body, token+token+done)
		equal(t, "unstreamed reply", r.post(chatPath, hello).is(t, 200).body, "{}")
	})
}

func TestF4ClientThatLeavesWhileQueuedNeverReachesAWorker(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.limits.MaxConcurrency = 1
		w := r.worker(hang)
		r.serve(w)
		first := r.raw(head(len(hello)) + hello)
		synctest.Wait()
		second := r.raw(head(len(hello)) + hello)
		synctest.Wait()
		equal(t, "queued", r.metric(`queue_requests{model="m"}`), 1)
		equal(t, "queued bytes", r.metric(`queue_bytes{model="m"}`), float64(len(hello)))

		second.Close()
		synctest.Wait()
		equal(t, "queued", r.metric(`queue_requests{model="m"}`), 0)
		first.Close()
		synctest.Wait()
		equal(t, "requests at the worker", len(w.requests()), 1)
		equal(t, "counted", r.metric(`requests_total{code="499",model="m",route="/v1/chat/completions"}`), 2)
	})
}

func TestF4ClientThatLeavesClosesTheWorkersConnectionAtOnce(t *testing.T) {
	for name, answer := range map[string]http.HandlerFunc{
		"before headers": hang, "before events": streams("", hang), "in a stream": streams(token, hang),
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, r *rig) {
				w := r.worker(answer)
				r.serve(w)
				ctx, leave := context.WithCancel(t.Context())
				r.start(ctx, hello)
				synctest.Wait()
				equal(t, "connections", w.conns.Load(), 1)
				leave()
				synctest.Wait()
				equal(t, "connections", w.conns.Load(), 0)
				for _, name := range []string{"in_flight_requests", "moves_total", "broken_replies_total"} {
					equal(t, name, r.metric(name+`{model="m"}`), 0)
				}
			})
		})
	}
}

func TestClientThatStopsReadingIsCutOffWithNothingBuffered(t *testing.T) {
	for _, kind := range []string{"text/event-stream", "application/json"} {
		inVirtualTime(t, func(t *testing.T, r *rig) {
			var sent atomic.Int64
			r.serve(r.worker(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", kind)
				for sent.Load() < 50<<20 && send(w, token) {
					sent.Add(int64(len(token)))
				}
			}))
			r.raw(head(len(hello)) + hello)
			time.Sleep(59 * time.Second)
			equal(t, "in flight", r.metric(`in_flight_requests{model="m"}`), 1)
			time.Sleep(2 * time.Second)
			equal(t, "in flight", r.metric(`in_flight_requests{model="m"}`), 0)
			if sent.Load() > 128<<10 {
				t.Errorf("the gateway took %d bytes that it could not pass on", sent.Load())
			}
		})
	}
}

func TestSlowHeadersAreCutOffAfterTenSeconds(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		start := time.Now()
		readReply(r.raw("POST /v1/completions HTTP/1.1\r\nHost: gateway\r\n"))
		equal(t, "wait", time.Since(start), 10*time.Second)
	})
}

func TestSlowAndLargeHeadersAreToldWhy(t *testing.T) {
	r := onSockets(t)
	readReply(r.raw("GET /health HTTP/1.1\r\nHost: gateway\r\nX: "+strings.Repeat("x", 80<<10)+"\r\n\r\n")).is(t, 431)

	server := r.gateway.Server()
	server.ReadHeaderTimeout = 500 * time.Millisecond
	r.address = r.listen("unix", server)
	readReply(r.raw("POST /v1/completions HTTP/1.1\r\nHo")).refuses(t, 408, "headers")
}

func TestBodyMayBeSlowButNotStallOrTrickle(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		r.serve(r.worker(ok))
		body := sized(1 << 20)
		drip := func(sent, step int) (reply, time.Duration) {
			start, conn := time.Now(), r.raw(head(len(body)))
			go func() {
				for at := 0; at < sent && send(conn, body[at:at+step]); at += step {
					time.Sleep(4 * time.Second)
				}
			}()
			return readReply(conn), time.Since(start).Truncate(time.Second)
		}
		got, _ := drip(len(body), 8<<10)
		got.is(t, 200)

		got, took := drip(len(body)/2, len(body)/2)
		got.refuses(t, 408, "stalled")
		equal(t, "wait for a stalled body", took, 30*time.Second)

		got, took = drip(len(body), 1)
		got.refuses(t, 408, "slower than")
		equal(t, "wait for a trickle", took, 30*time.Second)
	})
}
