//go:build real

package host

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"launcherd/internal/expect"
)

// client returns an HTTP client that is on the box's network.
func (b *box) client(keepAlive bool) *http.Client {
	b.t.Helper()
	network, err := os.Open("/proc/" + b.succeed(b.script("pid")) + "/ns/net")
	expect.OK(b.t, err)
	b.t.Cleanup(func() { network.Close() })

	dial := func(_ context.Context, _, address string) (conn net.Conn, err error) {
		var thread sync.WaitGroup
		thread.Go(func() {
			runtime.LockOSThread() // and never unlocked, so that no other goroutine gets this thread
			if err = unix.Setns(int(network.Fd()), unix.CLONE_NEWNET); err == nil {
				conn, err = net.Dial("tcp", address)
			}
		})
		thread.Wait()
		return conn, err
	}
	return &http.Client{Timeout: 5 * patience, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: !keepAlive}}
}

// stream asks the model "sim" for a streamed reply, and fails unless it arrives whole.
func stream(client *http.Client, prompt string) error {
	request := fmt.Sprintf(`{"model": "sim", "prompt": %q, "max_tokens": 20, "stream": true}`, prompt)
	reply, err := client.Post("http://127.0.0.1:8000/v1/completions", "application/json", strings.NewReader(request))
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if text := string(body); err == nil && (!strings.Contains(text, `"length"`) || !strings.HasSuffix(text, "data: [DONE]\n\n")) {
		err = fmt.Errorf("%s: %q", reply.Status, text)
	}
	return err
}

// A load is eight clients that stream without pause, half of them with a new connection each time.
type load struct {
	box  *box
	stop func() // returns once every request has ended

	mu       sync.Mutex
	served   int
	slowest  time.Duration
	failures []error
}

func (b *box) startLoad() *load {
	b.t.Helper()
	ctx, cancel := context.WithCancel(b.t.Context())
	var clients sync.WaitGroup
	l := &load{box: b, stop: func() { cancel(); clients.Wait() }}
	b.t.Cleanup(cancel)
	for i := range 8 {
		client := b.client(i%2 == 0)
		clients.Go(func() {
			for failures := 0; ctx.Err() == nil && failures < 100; {
				began := time.Now()
				err := stream(client, fmt.Sprint("client ", i))
				if l.note(time.Since(began), err); err != nil {
					failures++
				}
			}
		})
	}
	l.awaitMore()
	return l
}

func (l *load) note(took time.Duration, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.failures = append(l.failures, fmt.Errorf("at %s: %w", time.Now().Format(time.StampMilli), err))
		return
	}
	l.served++
	l.slowest = max(l.slowest, took)
}

func (l *load) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.served
}

// awaitMore waits until a request that has yet to begin has been served.
func (l *load) awaitMore() {
	l.box.t.Helper()
	before := l.count()
	l.box.await("more requests are served", func() bool { return l.count() > before+8 })
}

// finish ends a load of which no request may have failed.
func (l *load) finish() {
	t := l.box.t
	t.Helper()
	l.awaitMore()
	l.stop()
	t.Logf("%d streams were served, the slowest in %v", l.served, l.slowest.Round(time.Millisecond))
	if l.failures != nil {
		t.Errorf("%d requests failed, the first %v", len(l.failures), l.failures[0])
	}
}
