package gateway_test

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

// Other gateways fail each of these.

func TestPeerFaultEngineClosesAnIdleConnectionAsItIsReused(t *testing.T) {
	for name, late := range map[string]bool{"just before": false, "as the request arrives": true} {
		t.Run(name, func(t *testing.T) {
			r := onSockets(t).asDaemon()
			engine := r.socket()
			r.serve(&worker{address: addressOf(engine)})
			go func() {
				for conn, err := engine.Accept(); err == nil; conn, err = engine.Accept() {
					if asked, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
						_, _ = io.Copy(io.Discard, asked.Body)
						send(conn, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
					}
					if late {
						_, _ = conn.Read(make([]byte, 1))
					}
					conn.Close()
				}
			}()
			for ask, i := r.repeater(hello), 0; i < 100; i++ {
				ask()
			}
			r.reaches(`moves_total{model="m"}`, 0)
		})
	}
}

func TestPeerFaultClientStopsReadingALargeStream(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		const events = 5000
		event := "data: " + strings.Repeat("x", 10_000) + "\n\n"
		var sent atomic.Int64
		r.serve(r.worker(streams("", func(w http.ResponseWriter, _ *http.Request) {
			for sent.Load() < events && send(w, event) {
				sent.Add(1)
			}
			send(w, done)
		})))
		conn := r.raw(head(len(hello)) + hello)
		time.Sleep(30 * time.Second)
		if sent.Load() > 4 {
			t.Errorf("the gateway took %d events that it could not pass on", sent.Load())
		}
		equal(t, "bytes once it reads on", len(readReply(conn).is(t, 200).body), events*len(event)+len(done))
	})
}

func TestPeerFaultEngineIsKilledInMidStream(t *testing.T) {
	r := onSockets(t).asDaemon()
	w := r.worker(streams(token, hang))
	r.serve(w)
	response, err := r.client.Do(r.requestFor(chatPath))
	expect.OK(t, err)
	w.server.Close()
	got := collect(response, nil)
	if got.err == nil || !strings.HasPrefix(got.body, token+`data: {"error"`) || strings.Contains(got.body, done) {
		t.Errorf("got %q and then %v", got.body, got.err)
	}
}

func TestPeerFaultMoreLoadThanTheEngineCanServe(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		const requests, queue = 300, 100
		r.limits.QueueRequests = queue
		w := r.worker(hang)
		routes := routesTo(w)
		routes.Serving[0].Slots = 16
		gate := r.add(fleet.Model{Name: "m"}, routes)
		for range requests {
			r.start(t.Context(), hello)
		}
		synctest.Wait()
		usage := gate.Usage()
		equal(t, "at the worker", len(w.requests()), usage.Window)
		equal(t, "queued", usage.Queued, queue)
		equal(t, "refused", r.metric(`rejections_total{model="m",reason="queue_full"}`), float64(requests-queue-usage.Window))
	})
}

func TestWorkerThatDiedIdleDoesNotUseUpTheMove(t *testing.T) {
	r := onSockets(t)
	var warm atomic.Bool
	dead := r.worker(ok)
	r.serve(dead, r.worker(func(w http.ResponseWriter, r *http.Request) {
		if warm.Load() {
			streams("", crash)(w, r)
		}
	}), r.worker(ok))
	for ask, i := r.repeater(hello), 0; i < 3; i++ {
		ask()
	}
	r.reaches(`in_flight_requests{model="m"}`, 0)
	warm.Store(true)
	dead.server.Close()
	r.post(chatPath, hello).is(t, 200)
	r.reaches(`moves_total{model="m"}`, 2)
}
