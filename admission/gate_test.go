package admission_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"launcherd/admission"
	"launcherd/internal/fleet"
)

const maxWait = time.Minute

func newGate(ceiling int, replicas ...int) *admission.Gate {
	g := admission.New(fleet.Limits{
		MaxWaiting: 8, MaxConcurrency: ceiling, QueueRequests: 1000, QueueBytes: 1 << 20, QueueWait: maxWait,
	})
	g.SetRoutes(routes(replicas...))
	return g
}

// routes serves the given replicas, or has one coming.
func routes(replicas ...int) fleet.Routes {
	r := fleet.Routes{Coming: len(replicas) == 0}
	for _, i := range replicas {
		r.Serving = append(r.Serving, fleet.Route{Attempt: fleet.Attempt{Worker: fleet.WorkerID{Model: "m", Replica: i}, Number: 1}})
	}
	return r
}

func admit(tb testing.TB, g *admission.Gate) *admission.Ticket {
	tb.Helper()
	ticket, err := g.Admit(tb.Context(), fleet.Request{ID: "r"})
	if err != nil {
		tb.Fatal(err)
	}
	return ticket
}

func reason(err error) admission.Reason {
	if r, ok := errors.AsType[*admission.Refusal](err); ok {
		return r.Reason
	}
	return ""
}

func expectEmpty(t *testing.T, g *admission.Gate) {
	t.Helper()
	u := g.Usage()
	held := u.InFlight + u.Queued + int(u.QueuedBytes)
	for _, n := range u.Workers {
		held += n
	}
	if held != 0 {
		t.Fatalf("something is left: %+v", u)
	}
}

func TestEachWaiterExpiresOnItsOwnClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(1, 0)
		admit(t, g)
		var waiters sync.WaitGroup
		for range 3 {
			waiters.Go(func() {
				start := time.Now()
				if _, err := g.Admit(t.Context(), fleet.Request{}); reason(err) != admission.WaitExpired || time.Since(start) != maxWait {
					t.Errorf("after %v: %v", time.Since(start), err)
				}
			})
			time.Sleep(7 * time.Second)
		}
		waiters.Wait()
	})
}

func TestReleasingTwiceFreesOnePlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(1, 0)
		first := admit(t, g)
		for range 2 {
			go g.Admit(t.Context(), fleet.Request{}) //nolint:errcheck // the usage tells
		}
		synctest.Wait()
		first.Release(admission.Served)
		first.Release(admission.Broken)
		if u := g.Usage(); u.InFlight != 1 || u.Queued != 1 || len(g.Requests(first.Route().Attempt)) != 1 {
			t.Errorf("got %+v", u)
		}
	})
}

func TestClientThatHasLeftClaimsNothing(t *testing.T) {
	g := newGate(2, 0, 1)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, admitErr := g.Admit(ctx, fleet.Request{})
	_, moveErr := admit(t, g).Move(ctx, admission.Broken)
	if !errors.Is(admitErr, context.Canceled) || !errors.Is(moveErr, context.Canceled) {
		t.Errorf("got %v and %v", admitErr, moveErr)
	}
	expectEmpty(t, g)
}

func TestCancelRacingWithDispatchLeaksNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(1, 0)
		for range 500 {
			holder := admit(t, g)
			ctx, cancel := context.WithCancel(t.Context())
			go func() {
				if ticket, err := g.Admit(ctx, fleet.Request{}); err == nil {
					ticket.Release(admission.Abandoned)
				}
			}()
			synctest.Wait()
			cancel() // wakes the waiter, which mostly finds itself dispatched by the time it has the lock
			holder.Release(admission.Served)
			synctest.Wait()
			expectEmpty(t, g)
		}
	})
}

func TestCloseWakesWaitersAndLeavesTicketsValid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(1, 0)
		holder := admit(t, g)
		time.AfterFunc(time.Second, g.Close)
		if _, err := g.Admit(t.Context(), fleet.Request{}); reason(err) != admission.ShuttingDown || g.Usage().InFlight != 1 {
			t.Errorf("got %v, %+v", err, g.Usage())
		}
		holder.Release(admission.Served)
		expectEmpty(t, g)
	})
}

func TestMoveWaitsForAReplacementButNotForASurvivor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, start := newGate(1, 0), time.Now()
		if _, err := admit(t, g).Move(t.Context(), admission.Broken); reason(err) != admission.NoWorkers || time.Since(start) != 5*time.Second {
			t.Errorf("after %v: %v", time.Since(start), err)
		}

		time.AfterFunc(time.Second, func() { g.SetRoutes(routes()) })
		time.AfterFunc(30*time.Second, func() { g.SetRoutes(routes(1)) })
		if moved, err := admit(t, g).Move(t.Context(), admission.Broken); err != nil || moved.Route().Attempt.Worker.Replica != 1 {
			t.Errorf("got %v, %v", moved, err)
		}
	})
}

func TestG4NothingButTheCeilingCapsAnEngineWithNoMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(512, 0)
		for range 600 {
			go g.Admit(t.Context(), fleet.Request{}) //nolint:errcheck // the usage tells
		}
		time.Sleep(3 * time.Second)
		if u := g.Usage(); u.InFlight != 512 || u.Queued != 88 {
			t.Errorf("got %+v", u)
		}
	})
}

func TestG1EveryWayOfEndingGivesItsPlaceBack(t *testing.T) {
	const ceiling = 8
	synctest.Test(t, func(t *testing.T) {
		g := newGate(ceiling, 0, 1)
		var all sync.WaitGroup
		for i := range uint64(1000) {
			all.Go(func() { behaveBadly(t.Context(), g, rand.New(rand.NewPCG(1, i))) })
		}
		all.Go(func() {
			for i := range 30 {
				time.Sleep(time.Second)
				g.SetRoutes(routes([]int{i, i + 1}[:i%3]...))
				g.Observe(nil)
			}
		})
		all.Wait()
		expectEmpty(t, g)

		time.Sleep(time.Second) // for any worker found unreachable
		start := time.Now()
		for range ceiling {
			admit(t, g)
		}
		if waited := time.Since(start); waited > 0 {
			t.Errorf("the whole window took %v to come free", waited)
		}
	})
}

// behaveBadly makes one request that may time out, move or end in any way. Its
// times are coarse, so that events coincide.
func behaveBadly(ctx context.Context, g *admission.Gate, r *rand.Rand) {
	upTo := func(tenths int) time.Duration { return time.Duration(r.IntN(tenths)) * time.Second / 10 }
	outcomes := []admission.Outcome{admission.Broken, admission.Unreachable, admission.Served, admission.Abandoned}
	time.Sleep(upTo(200))
	ctx, cancel := context.WithTimeout(ctx, upTo(300))
	defer cancel()
	ticket, err := g.Admit(ctx, fleet.Request{Bytes: 100})
	for err == nil {
		defer ticket.Release(outcomes[r.IntN(4)])
		if time.Sleep(upTo(3)); r.IntN(4) > 0 {
			return
		}
		ticket, err = ticket.Move(ctx, outcomes[r.IntN(2)])
	}
}

func TestAdmitAndReleaseAllocateOnlyTheTicket(t *testing.T) {
	g := newGate(8, 0, 1)
	if n := testing.AllocsPerRun(100, func() { admit(t, g).Release(admission.Served) }); n != 1 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkAdmitAndRelease(b *testing.B) {
	for _, workers := range []int{1, 8, 64} {
		b.Run(fmt.Sprint(workers, " workers"), func(b *testing.B) {
			g, ctx := newGate(0, rand.Perm(workers)...), b.Context()
			b.ReportAllocs()
			for b.Loop() {
				ticket, err := g.Admit(ctx, fleet.Request{})
				if err != nil {
					b.Fatal(err)
				}
				ticket.Release(admission.Served)
			}
		})
	}
}

func TestSteeredTicketsEndOnTheirPluginsWorkerAndLeaveNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(4, 0, 1)
		var all sync.WaitGroup
		for i := range 200 {
			all.Go(func() {
				ticket, err := g.Admit(t.Context(), fleet.Request{Priority: i % 3, Tenant: fmt.Sprint(i % 7), Steered: true, Streams: true})
				if err != nil {
					t.Error(err)
					return
				}
				defer ticket.Release(admission.Served)
				if want := ticket.Candidates()[i%2].Attempt; !ticket.Steer(want) || ticket.Route().Attempt != want {
					t.Errorf("asked for %v, got %v", want, ticket.Route())
				}
				time.Sleep(time.Millisecond)
				ticket.FirstToken()
				ticket.Charge(i, i)
			})
		}
		all.Wait()
		expectEmpty(t, g)
	})
}
