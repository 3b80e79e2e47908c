package gate_test

import (
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"launcherd/admission/internal/gate"
	"launcherd/internal/fleet"
)

var urgent = fleet.Request{Priority: 1}

func from(tenant string, tokens int) fleet.Request {
	return fleet.Request{Tenant: tenant, Tokens: tokens}
}

// turns releases the one open call n times, and returns the tenants that went next.
func (d *driver) turns(n int, open *gate.Call, waiting []*gate.Call) (tenants string) {
	for range n {
		d.release(open)
		i := slices.IndexFunc(waiting, func(c *gate.Call) bool { return !c.Waiting() })
		open, waiting = waiting[i], slices.Delete(slices.Clone(waiting), i, i+1)
		tenants += open.Request.Tenant
	}
	return tenants
}

// sized returns a gate with one worker that has the given slots.
func sized(l fleet.Limits, slots int) *driver {
	d := drive(l, l.MaxConcurrency)
	d.Route(d.now, fleet.Routes{Serving: []fleet.Route{worker(0, slots)}})
	d.scrape(0, fleet.Sample{}, 0)
	return d
}

func TestHigherBandsGoFirst(t *testing.T) {
	d := drive(roomy, 1, 0)
	open := d.admit()
	var waiting []*gate.Call
	for _, p := range []int{0, -5, 7, 0, 3} {
		waiting = append(waiting, d.ask(fleet.Request{Priority: p, Tenant: strconv.Itoa(p) + " "}))
	}
	want := []fleet.Band{{Priority: 7, Queued: 1}, {Priority: 3, Queued: 1}, {InFlight: 1, Queued: 2}, {Priority: -5, Queued: 1}}
	if diff := cmp.Diff(want, d.usage().Bands); diff != "" {
		t.Error(diff)
	}
	if got := d.turns(5, open, waiting); got != "7 3 0 0 -5 " {
		t.Errorf("got %q", got)
	}
}

func TestTenantsTakeTurnsByWeightedTokens(t *testing.T) {
	for want, charge := range map[string][2]int{"abbbabbb": {0, 0}, "abababab": {100, 0}, "abbbbbab": {300, 100}} {
		d := drive(roomy, 1, 0)
		open, large := d.admit(), d.askMany(8, from("a", 300))
		for _, c := range large {
			c.Charge(charge[0], charge[1])
		}
		if got := d.turns(8, open, append(large, d.askMany(8, from("b", 100))...)); got != want {
			t.Errorf("with a charged %v: got %s, want %s", charge, got, want)
		}
	}
}

func TestAbsenceEarnsNoCreditAndUsingIdleEnginesNoDebt(t *testing.T) {
	d := drive(roomy, 1, 0)
	d.release(d.ask(from("b", 100)))
	for range 1000 {
		d.release(d.ask(from("a", 100)))
	}
	open := d.ask(from("a", 100))
	if got := d.turns(6, open, append(d.askMany(6, from("b", 100)), d.askMany(6, from("a", 100))...)); got != "bbabab" {
		t.Errorf("got %s", got)
	}
}

func TestPausingDoesNotClearADebt(t *testing.T) {
	d := drive(roomy, 1, 0)
	large, waiting := d.ask(from("a", 300)), d.askMany(8, from("b", 100))
	d.release(large)
	if got := d.turns(4, waiting[0], append(waiting[1:], d.ask(from("a", 300)))); got != "bbba" {
		t.Errorf("got %s", got)
	}
}

func TestFullQueueShedsTheLowestBandsNewest(t *testing.T) {
	d := drive(queueOf(3), 1, 0)
	d.admit()
	low, normal := d.askMany(2, fleet.Request{Priority: -1}), d.admit()
	first := d.ask(urgent)
	expect(t, "waits shed waits waits", low[0], low[1], normal, first)
	expect(t, "waits waits queue_full", d.askMany(3, urgent)...)
	expect(t, "shed shed queue_full", low[0], normal, d.admit())
	if !normal.Refusal.Overload() {
		t.Error("shedding is overload")
	}
}

func TestFloodingTenantCannotLockOthersOutOfTheQueue(t *testing.T) {
	for name, l := range map[string]fleet.Limits{"count": queueOf(4), "bytes": {QueueRequests: 100, QueueBytes: 40, QueueWait: time.Hour}} {
		t.Run(name, func(t *testing.T) {
			d := drive(l, 1, 0)
			d.admit()
			flood := d.askMany(5, fleet.Request{Tenant: "a", Bytes: 10})
			expect(t, "waits waits queue_full", d.askMany(3, fleet.Request{Tenant: "b", Bytes: 10})...)
			expect(t, "waits waits shed shed queue_full", flood...)
			expect(t, "queue_full", d.ask(fleet.Request{Tenant: "a", Bytes: 10}))
		})
	}
}

func TestNobodyIsShedForARequestThatWouldNotFitAnyway(t *testing.T) {
	d := drive(fleet.Limits{QueueRequests: 100, QueueBytes: 100, QueueWait: time.Hour}, 1, 0)
	d.admit()
	d.ask(fleet.Request{Priority: 1, Bytes: 50})
	low := d.askMany(5, fleet.Request{Bytes: 10})
	expect(t, "queue_full waits", d.ask(fleet.Request{Priority: 1, Bytes: 51}), low[4])
	expect(t, "waits waits shed", d.ask(fleet.Request{Priority: 1, Bytes: 25}), low[1], low[2])
}

func TestBudgetAndRetryAfterCountOnlyThoseWhoAreAhead(t *testing.T) {
	l := roomy
	l.WaitBudget = 10 * time.Second
	d := drive(l, 1, 0)
	for range 1000 { // ten a second
		c := d.admit()
		d.pass(100 * time.Millisecond)
		d.release(c)
	}
	flood := d.askMany(120, from("a", 1))
	expect(t, "waits wait_budget", flood[100], flood[102])
	expect(t, "waits waits", d.ask(from("b", 1)), d.ask(fleet.Request{Priority: 1, Cost: 50}))
	expect(t, "waits", d.ask(from("b", 1)))
	low := d.ask(fleet.Request{Priority: -1})
	for c, want := range map[*gate.Call]time.Duration{flood[102]: 10 * time.Second, low: 15 * time.Second} {
		if r := c.Refusal; r.RetryAfter != want || !r.Overload() || !strings.Contains(r.Message, "wait_budget = 10s") {
			t.Errorf("got %+v, want to retry after %v", r, want)
		}
	}
}

func TestReserveIsKeptForTenMinutesAfterAHigherBand(t *testing.T) {
	l := roomy
	l.QueueWait = time.Hour
	d := sized(l, 100)
	d.release(d.ask(urgent))
	d.admitMany(200)
	if u := d.usage(); u.InFlight != 85 || u.Reserve != 85 {
		t.Fatalf("got %+v", u)
	}
	d.pass(time.Minute)
	c := d.ask(urgent)
	expect(t, "m/0", c)
	d.release(c)
	if d.pass(10*time.Minute - 1); d.usage().InFlight != 85 {
		t.Fatalf("just before: %+v", d.usage())
	}
	if d.pass(1); d.usage().InFlight != 108 || d.usage().Reserve != 0 {
		t.Fatalf("after: %+v", d.usage())
	}
}

func TestReserveLeavesLowerBandsOneRequest(t *testing.T) {
	d := sized(roomy, 1)
	d.askMany(3, urgent)
	low := d.admitMany(2)
	expect(t, "m/0 waits", low...)
	d.release(low[0])
	expect(t, "m/0", low[1])
}

func TestEachBandHasAReserveAgainstTheBusyBandsBelowIt(t *testing.T) {
	d := sized(roomy, 100)
	d.release(d.ask(fleet.Request{Priority: 9}))
	d.release(d.ask(fleet.Request{Priority: -9})) // idle, so it lifts nobody
	for priority, want := range []int{85, 92, 96} {
		d.askMany(200, fleet.Request{Priority: priority})
		if u := d.usage(); u.InFlight != want || u.Reserve != 85 {
			t.Errorf("after priority %d: got %+v, want %d in flight", priority, u, want)
		}
	}
}

func TestReserveDoesNotRatchetDownOnItsOwnEffect(t *testing.T) {
	for _, slots := range []int{100, 0} {
		d := sized(roomy, slots)
		d.ask(urgent)
		d.admitMany(500)
		for i := range 1000 {
			open := d.usage().InFlight
			s := fleet.Sample{Running: min(open, 100), Waiting: max(open-100, 0), KVUsage: float64(open) / 1000}
			if i%100 > 70 { // a vast prompt holds up the rest
				s.Running, s.Waiting = 60, 20
			}
			d.scrape(scrapeEvery, s, 0)
		}
		if got := d.usage().Reserve; got != 85 {
			t.Errorf("with %d slots told: %d", slots, got)
		}
	}
}

// retained returns how many bytes of heap f leaves reachable from d.
func retained(d *driver, f func()) int64 {
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before := heap()
	f()
	defer runtime.KeepAlive(d)
	return heap() - before
}

func TestAHundredThousandTenantsStayWithinTheirMemory(t *testing.T) {
	heavy(t)
	const tenants = 100_000
	d := drive(queueOf(tenants), 1, 0)
	passing := retained(d, func() {
		for i := range tenants {
			d.release(d.ask(from(strconv.Itoa(i), 1)))
		}
	})
	d.admit()
	waiting := retained(d, func() {
		for i := range tenants {
			d.ask(from(strconv.Itoa(i), 1))
		}
	})
	queued := d.usage().Queued
	gone := waiting + retained(d, func() { d.pass(roomy.QueueWait) })
	t.Logf("%d kB after they came one by one; %d bytes each while all wait; %d kB more once those have left", passing>>10, waiting/tenants, gone>>10)
	if passing > 1<<20 || queued != tenants || waiting > tenants<<10 || gone > tenants*64 {
		t.Errorf("want 1 MiB, 1 KiB each and 64 bytes each, with all queued; %d were", queued)
	}
}
