package pluginhost

import (
	"sync"
	"time"
)

const (
	// After this many misses in a row a plugin rests: it gets one trial request
	// in each trialGap, and the others no longer wait for it.
	missesToRest = 3
	trialGap     = 250 * time.Millisecond

	// Trials are spaced in time, so a moment's stall on a busy host cannot fail
	// this many, however many requests it catches.
	trialsToRestart = 12
)

// A pulse follows whether a plugin answers in time.
type pulse struct {
	mu        sync.Mutex
	misses    int // since the last answer
	trials    int // likewise
	nextTrial time.Time
}

// worthAsking reports whether a request should wait for the plugin.
func (p *pulse) worthAsking(now time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.misses < missesToRest {
		return true
	}
	if now.Before(p.nextTrial) {
		return false
	}
	p.trials++
	p.nextTrial = now.Add(trialGap)
	return true
}

func (p *pulse) answered() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.misses, p.trials = 0, 0
}

// missed notes a call that got no answer in time, and reports whether to give up on this process.
func (p *pulse) missed() (hopeless bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.misses++
	return p.trials >= trialsToRestart
}
