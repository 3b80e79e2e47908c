package gateway_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"launcherd/internal/expect"
	"launcherd/internal/gateway"
)

func TestRelayingAnEventAllocatesNothing(t *testing.T) {
	for event, most := range map[string]float64{
		token: 0,
		`data: {"choices":[{"delta":{"content":"a"}}],"usage":{"prompt_tokens":9,"completion_tokens":2}}` + "\n\n": 0,
		"data: " + strings.Repeat("x", 1500) + "\n\n":                                                              1, // net/http's, which boxes a chunk's size from 256 up to print it
	} {
		r := onSockets(t).asDaemon()
		engine := r.socket()
		r.serve(&worker{address: addressOf(engine)})
		ends, err := openStreams(r.address.Addr, engine, 1, event)
		t.Cleanup(ends.close)
		expect.OK(t, err)
		if got := testing.AllocsPerRun(500, func() { expect.OK(t, ends.pass()) }); got > most {
			t.Errorf("%v allocations for an event of %d bytes", got, len(event))
		}
	}
}

func TestOpenStreamTakesUnder36Kilobytes(t *testing.T) {
	const streams = 400
	if build, _ := debug.ReadBuildInfo(); slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector makes every frame larger")
	}
	r := onSockets(t).asDaemon()
	before := heapAndStacks()
	r.holdStreams(streams)()
	if each := (heapAndStacks() - before) / streams; each > 36_000 {
		t.Errorf("an open stream takes %d bytes; if that is 8 kB too many, its stack has doubled", each)
	}
}

func TestLargeBodyIsInMemoryOnce(t *testing.T) {
	const size = 20e6
	r := onSockets(t).asDaemon()
	r.serve(r.sink())
	ask, before := r.repeater(strings.Replace(sized(size), `"m"`, `"chat"`, 1)), allocatedBytes()
	ask()
	if spent := allocatedBytes() - before; spent > 1.1*size {
		t.Errorf("a body of %v bytes took %d", size, spent)
	}
}

func TestBodiesThatAwaitAnAnswerShareABound(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		answer := make(chan struct{})
		r.serve(r.worker(func(w http.ResponseWriter, r *http.Request) {
			select {
			case <-answer:
				streams(token, hang)(w, r)
			case <-r.Context().Done():
			}
		}))
		body := sized(2 << 20)
		ctx, leave := context.WithCancel(t.Context())
		fill := func(inFlight float64) {
			t.Helper()
			for range 2 {
				r.start(ctx, body)
			}
			synctest.Wait()
			equal(t, "in flight", r.metric(`in_flight_requests{model="m"}`), inFlight)
			equal(t, "Retry-After", r.post(chatPath, body).refuses(t, 429, "waiting for an answer").header.Get("Retry-After"), "1")
		}
		fill(2)
		for range 2 {
			answer <- struct{}{}
		}
		synctest.Wait()
		fill(4) // a request that has been answered holds nothing

		leave()
		synctest.Wait()
		ctx = t.Context()
		fill(2) // nor does one that was given up
	}, func(g *gateway.Gateway) { g.SetBounds(1<<30, 5<<20) })
}

func TestReusedBuffersNeverMixRequests(t *testing.T) {
	r := onSockets(t).asDaemon()
	var failed sync.Map
	echoOnSecondTry := func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if _, again := failed.LoadOrStore(r.Header.Get("X-Request-Id"), true); !again {
			streams("", crash)(w, r)
		}
		_, _ = w.Write(body)
	}
	echoes := func() *worker {
		return &worker{address: r.listen("unix", &http.Server{Handler: http.HandlerFunc(echoOnSecondTry)})}
	}
	r.serve(echoes(), echoes())
	var clients sync.WaitGroup
	for client := range 8 {
		clients.Go(func() {
			for i := range 20 {
				body := fmt.Sprintf(`{"model":"m","text":"%s"}`, strings.Repeat(fmt.Sprintf("%d.%02d", client, i), 64<<(i%10)))
				equal(t, "echo", r.post(chatPath, body).body, body)
			}
		})
	}
	clients.Wait()
}

func TestBodysFieldsAreLimited(t *testing.T) {
	r := onSockets(t)
	r.serve(r.worker(ok))
	r.post(chatPath, `{"a":1`+strings.Repeat(`,"a":1`, 255)+"}").is(t, 200)
	r.post(chatPath, `{"a":1`+strings.Repeat(`,"a":1`, 256)+"}").refuses(t, 400, "limit is 256")
}
