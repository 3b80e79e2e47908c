package admission_test

import (
	"slices"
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

func TestOnlyARequestThatFindsNoWorkerAsksForOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(2)
		var queued []int
		g.OnWanted(func() { queued = append(queued, g.Usage().Queued) })
		granted := make(chan *admission.Ticket)
		go func() { granted <- admit(t, g) }()
		synctest.Wait()
		g.SetRoutes(routes(0))
		(<-granted).Release(admission.Served)
		admit(t, g).Release(admission.Served)
		if !slices.Equal(queued, []int{1}) {
			t.Errorf("want one call, with the request in the queue; got calls with %v", queued)
		}
	})
}

func TestB9AModelIsUsedWhenARequestArrivesAndWhenItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(1, 0)
		ticket := admit(t, g)
		arrived := time.Since(g.Usage().LastUsed)
		time.Sleep(5 * time.Second)
		ticket.Release(admission.Served)
		if ended := time.Since(g.Usage().LastUsed); arrived != 0 || ended != 0 {
			t.Errorf("last used %v before its arrival, and %v before its end", arrived, ended)
		}
	})
}
