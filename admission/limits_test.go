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

func TestTheOwnerOfTheWorkersHearsWhatItCanActOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, heard := newGate(2), make(chan admission.News, 8)
		g.Notify(func(news admission.News) {
			if u := g.Usage(); news.Wanted && u.Queued == 0 || news.Idle && u.InFlight > 0 {
				t.Errorf("%+v came with %+v", news, u)
			}
			heard <- news
		})
		expect := func(want ...admission.News) {
			t.Helper()
			var got []admission.News
			for synctest.Wait(); len(heard) > 0; {
				got = append(got, <-heard)
			}
			if !slices.Equal(got, want) {
				t.Errorf("heard %+v, want %+v", got, want)
			}
		}
		granted := make(chan *admission.Ticket)
		go func() { granted <- admit(t, g) }()
		expect(admission.News{Wanted: true})
		g.Route(routes(0))
		first, second := <-granted, admit(t, g)
		g.Route(routes(1))
		first.Release(admission.Served)
		third := admit(t, g)
		expect()
		second.Release(admission.Served)
		expect(admission.News{Drained: true})
		third.Release(admission.Served)
		expect(admission.News{Idle: true})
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
