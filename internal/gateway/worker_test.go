package gateway_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

// A worker stands in for an engine, and remembers what it was asked.
type worker struct {
	address fleet.Address
	server  *http.Server
	sick    atomic.Bool  // /health fails
	conns   atomic.Int64 // that are open

	mu   sync.Mutex
	seen []request
}

// connKey finds a request's connection in its context.
type connKey struct{}

type request struct {
	uri, body string
	header    http.Header
}

func (r *rig) worker(answer http.HandlerFunc) *worker { return r.workerOn("unix", answer) }

func (r *rig) workerOn(network string, answer http.HandlerFunc) *worker {
	w := &worker{server: new(http.Server)}
	w.server.ConnState = func(_ net.Conn, state http.ConnState) {
		w.conns.Add(map[http.ConnState]int64{http.StateNew: 1, http.StateClosed: -1, http.StateHijacked: -1}[state])
	}
	w.server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, conn)
	}
	w.server.Handler = http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		if in.URL.Path == "/health" {
			if w.sick.Load() {
				out.WriteHeader(http.StatusServiceUnavailable)
			}
			return
		}
		body, _ := io.ReadAll(in.Body)
		w.mu.Lock()
		w.seen = append(w.seen, request{in.RequestURI, string(body), in.Header})
		w.mu.Unlock()
		answer(out, in)
	})
	w.address = r.listen(network, w.server)
	return w
}

// absent returns a worker that nothing listens for.
func absent() *worker {
	return &worker{address: fleet.Address{Network: "unix", Addr: "@" + rand.Text()}}
}

func (w *worker) requests() []request {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.seen)
}

func (w *worker) last(t testing.TB) request {
	t.Helper()
	seen := w.requests()
	if len(seen) == 0 {
		t.Fatal("the worker got no request")
	}
	return seen[len(seen)-1]
}

// send writes text at once, and reports whether the peer took it.
func send(w io.Writer, text string) bool {
	_, err := io.WriteString(w, text)
	if f, ok := w.(http.Flusher); ok {
		f.Flush()
	}
	return err == nil
}

func ok(w http.ResponseWriter, _ *http.Request) { send(w, "{}") }

func crash(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// streams answers with the headers of a stream, then text, then whatever follows.
func streams(text string, then ...http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		send(w, text)
		for _, next := range then {
			next(w, r)
		}
	}
}

// captured returns a reply of real vLLM's.
func captured(t testing.TB, name string) reply {
	text, err := os.ReadFile("testdata/" + name + ".http")
	expect.OK(t, err)
	got := readReply(bytes.NewReader(text))
	expect.OK(t, got.err)
	return got
}

// replays answers with a reply, in writes of the given size.
func replays(want reply, size int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		maps.Copy(w.Header(), want.header)
		w.WriteHeader(want.status)
		for piece := range slices.Chunk([]byte(want.body), size) {
			send(w, string(piece))
		}
	}
}
