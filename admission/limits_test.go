package admission_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"launcherd/admission"
	"launcherd/internal/fleet"
)

// ask admits a request in the background, and returns once it has a verdict or waits for one.
func ask(t *testing.T, g *admission.Gate) <-chan error {
	verdict := make(chan error, 1)
	go func() {
		_, err := g.Admit(t.Context(), fleet.Request{})
		verdict <- err
	}()
	synctest.Wait()
	return verdict
}

func TestG2NewLimitsKeepTicketsAndWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(1, 0)
		admit(t, g)
		second, third := ask(t, g), ask(t, g)

		g.SetLimits(fleet.Limits{MaxConcurrency: 2, QueueRequests: 0, QueueWait: time.Second})
		if err := <-second; err != nil {
			t.Errorf("under a higher ceiling: %v", err)
		}
		if err := <-ask(t, g); reason(err) != admission.QueueFull {
			t.Errorf("with no queue: %v", err)
		}
		if u := g.Usage(); u.InFlight != 2 || u.Queued != 1 || u.Window != 2 {
			t.Errorf("usage is %+v", u)
		}
		start := time.Now()
		if err := <-third; time.Since(start) != maxWait || !strings.Contains(err.Error(), "max_wait = 1m0s") {
			t.Errorf("the earlier waiter, after %v: %v", time.Since(start), err)
		}
	})
}

func TestOnlyAWaitForAnyWorkerIsAnnounced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, queued := newGate(1), make(chan int, 2)
		g.OnWait(func() { queued <- g.Usage().Queued })
		ask(t, g)
		g.Route(routes(0))
		ask(t, g)
		if len(queued) != 1 || <-queued != 1 {
			t.Error("want one call, with its request counted")
		}
	})
}
