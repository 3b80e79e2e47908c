package daemon

import (
	"context"
	"fmt"
	"sync"
	"time"

	"launcherd/internal/tune/served"
)

const spanEvery = 5 * time.Second

// tuning follows each model's traffic.
type tuning struct {
	traffic *traffic
	mu      sync.Mutex // guards every gate's history
}

func (t *tuning) run(ctx context.Context) {
	for tick := time.Tick(spanEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			gates := t.traffic.allGates()
			t.mu.Lock()
			for _, g := range gates {
				g.history.Add(g.Tally())
			}
			t.mu.Unlock()
		}
	}
}

func (t *tuning) Served(model string) (served.Summary, error) {
	g := t.traffic.gate(model)
	if g == nil {
		return served.Summary{}, fmt.Errorf("there is no model %q", model)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return g.history.Summary(g.Tally(), g.engine()), nil
}
