package server

import (
	"sync"
	"time"

	"launcherd/internal/sim"
)

// liveEngine runs the model against the wall clock. The model keeps its own
// virtual time and is caught up on each use, so late timers cause no drift, and
// an idle engine has no timer at all.
type liveEngine struct {
	dead  chan struct{} // closed by kill
	kill  func()
	speed float64
	began time.Time

	mu     sync.Mutex
	clock  sim.Virtual
	model  *sim.Engine
	timer  *time.Timer
	frozen bool
}

func newLiveEngine(p sim.Profile, speed float64) *liveEngine {
	e := &liveEngine{dead: make(chan struct{}), speed: speed, began: time.Now()}
	e.model = sim.NewEngine(&e.clock, p)
	e.kill = sync.OnceFunc(func() {
		e.freeze()
		close(e.dead)
	})
	return e
}

// do brings the model up to the present, runs f and sets the next wake-up.
func (e *liveEngine) do(f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.frozen {
		e.clock.Run(time.Duration(float64(time.Since(e.began)) * e.speed))
	}
	f()
	if e.timer != nil {
		e.timer.Stop()
	}
	if next, ok := e.clock.Next(); ok && !e.frozen {
		wait := time.Duration(float64(next)/e.speed) - time.Since(e.began)
		e.timer = time.AfterFunc(wait, func() { e.do(func() {}) })
	}
}

// submit starts a request. The channel carries each step's count of tokens, and
// has room for them all so that a slow reader never holds up the engine.
func (e *liveEngine) submit(r *sim.Request) (steps <-chan uint8, abort func()) {
	c := make(chan uint8, r.Output)
	r.OnTokens = func(n int) { c <- uint8(n) } // at most maxDraft+1
	e.do(func() { e.model.Submit(r) })
	return c, func() { e.do(func() { e.model.Abort(r) }) }
}

func (e *liveEngine) stats() (s sim.Stats) {
	e.do(func() { s = e.model.Stats() })
	return s
}

func (e *liveEngine) freeze() { e.do(func() { e.frozen = true }) }

func (e *liveEngine) isDead() bool {
	select {
	case <-e.dead:
		return true
	default:
		return false
	}
}
