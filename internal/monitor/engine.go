package monitor

import (
	"context"
	"sync"
	"time"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

// maxSampleAge is how old a reading may be and still say something about an engine's queue.
const maxSampleAge = 2 * time.Second

// A source is an engine's client.
type source interface {
	Metrics(context.Context) ([]byte, error)
	Prove(ctx context.Context, model string) (bool, error)
	Close()
}

// An engine holds the last scrape of one attempt. It is asked by one scrape at a time, however many want one.
type engine struct {
	attempt fleet.Attempt
	role    fleet.Role
	client  source
	parse   func(page []byte) (fleet.Sample, bool)
	ctx     context.Context
	cancel  context.CancelFunc
	vigil   vigil

	// As last published. The monitor's lock guards these.
	worker       fleet.WorkerState
	stallTimeout time.Duration

	mu       sync.Mutex
	scraping chan struct{} // closed when the latest scrape has ended; nil before the first
	ended    time.Time     // of the latest scrape; zero while it is under way
	page     []byte
	err      error
	readAt   time.Time // when page came, until its sample has been taken
}

func newEngine(a fleet.Attempt, client source) *engine {
	ctx, cancel := context.WithCancel(context.Background())
	return &engine{attempt: a, client: client, parse: vllm.ParseMetrics, ctx: ctx, cancel: cancel}
}

func (e *engine) close() {
	e.cancel()
	e.client.Close()
}

func (e *engine) unread() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.scraping == nil
}

// refresh returns a channel that is closed once the engine holds a scrape no older than maxAge.
func (e *engine) refresh(maxAge time.Duration) <-chan struct{} {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.scraping != nil && (e.ended.IsZero() || time.Since(e.ended) < maxAge) {
		return e.scraping
	}
	done := make(chan struct{})
	e.scraping, e.ended = done, time.Time{}
	go func() {
		defer close(done)
		page, err := e.client.Metrics(e.ctx)
		e.mu.Lock()
		defer e.mu.Unlock()
		e.page, e.err, e.ended, e.readAt = page, err, time.Now(), time.Now()
	}()
	return done
}

func (e *engine) lastPage() ([]byte, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.page, e.err
}

// takeSample returns the last scrape's sample, once only: repeating it would pass a silent engine off as a steady one.
func (e *engine) takeSample() (fleet.Sample, bool) {
	e.mu.Lock()
	page, usable := e.page, e.err == nil && time.Since(e.readAt) < maxSampleAge
	e.readAt = time.Time{}
	e.mu.Unlock()
	if !usable {
		return fleet.Sample{}, false
	}
	return e.parse(page)
}
