package gate_test

import (
	"cmp"
	"flag"
	"maps"
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"launcherd/admission/internal/gate"
	"launcherd/internal/fleet"
)

// A machine does anything to a gate, in any order, and keeps its own books.
type machine struct {
	*driver
	limits fleet.Limits
	routes fleet.Routes
	closed bool

	waiting, open []*booking
	restsUntil    map[fleet.Attempt]time.Time
	plain         bool // every request is of one band, costs one and is not pinned

	last     holding // at the last check
	lastUsed time.Time
}

// A holding is what a gate's limits bound.
type holding struct {
	inFlight, arrivals int
	bytes              int64
}

type booking struct {
	*gate.Call
	since   time.Time
	maxWait time.Duration
	moved   bool
	steered bool
	brokeOn []fleet.Attempt
	wakes   int
}

func (b *booking) pinned() bool { return b.Request.Pin != fleet.Attempt{} }

func (b *booking) mayUse(a fleet.Attempt) bool {
	return !slices.Contains(b.brokeOn, a) && (!b.pinned() || a == b.Request.Pin)
}

func (m *machine) serves(a fleet.Attempt) bool {
	return slices.ContainsFunc(m.routes.Serving, func(r fleet.Route) bool { return r.Attempt == a })
}

func (m *machine) request(t *rapid.T) fleet.Request {
	r := fleet.Request{
		Bytes: rapid.Int64Range(0, 40).Draw(t, "bytes"), Tenant: rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "tenant"),
		Prefix:  prompt(nil, rapid.Uint64Range(1, 3).Draw(t, "topic"), rapid.IntRange(0, 20).Draw(t, "blocks")),
		Streams: rapid.Bool().Draw(t, "streams"), Steered: rapid.Bool().Draw(t, "steered"),
	}
	if !m.plain {
		r.Priority, r.Cost = rapid.IntRange(-1, 1).Draw(t, "priority"), rapid.SampledFrom([]int{0, 1, 1, 2, 3, math.MaxInt}).Draw(t, "cost")
		r.Pin = rapid.SampledFrom([]fleet.Attempt{{}, {}, {}, attempt(0), attempt(1)}).Draw(t, "pin")
	}
	return r
}

// steer names any worker for an open call, which may be one that cannot take it.
func (m *machine) steer(t *rapid.T) {
	b, to := take(t, &m.open), attempt(rapid.IntRange(0, 3).Draw(t, "to"))
	m.open = append(m.open, b)
	offered := false
	for _, c := range m.Candidates(m.now, b.Call) {
		if offered = offered || c.Attempt == to; b.pinned() || !m.serves(c.Attempt) || !b.mayUse(c.Attempt) || c.Cached < 0 || c.Cached > 1 || c.InFlight < 0 {
			t.Fatalf("offered %+v for %+v", c, b.Request)
		}
	}
	want := b.Route.Attempt
	if offered && b.Request.Steered && !b.steered {
		want = to
	}
	if b.steered = true; m.Steer(m.now, b.Call, to) != (want == to) || b.Route.Attempt != want {
		t.Fatalf("steered to %v, it is on %v; want %v", to, b.Route.Attempt, want)
	}
}

func (m *machine) setLimits(t *rapid.T) {
	before := m.usage()
	if m.SetLimits(m.now, m.limits); !reflect.DeepEqual(m.usage(), before) {
		t.Fatalf("equal limits changed %+v to %+v", before, m.usage())
	}
	m.limits = anyLimits(t)
	m.SetLimits(m.now, m.limits)
	if u := m.usage(); u.InFlight < before.InFlight || u.InFlight+u.Queued != before.InFlight+before.Queued {
		t.Fatalf("new limits changed %+v to %+v", before, u)
	}
}

func (m *machine) enter(t *rapid.T, b *booking) {
	if !b.Waiting() {
		m.decided(t, b)
		return
	}
	b.since, b.Wake = m.now, func() { b.wakes++ }
	m.waiting = append(m.waiting, b)
}

func (m *machine) decided(t *rapid.T, b *booking) {
	if r := b.Refusal; r != nil {
		if r.RetryAfter < time.Second || r.RetryAfter > time.Minute {
			t.Fatalf("refused with %+v", r)
		}
		if r.Reason == gate.WorkerGone && (!b.pinned() || m.serves(b.Request.Pin) && len(b.brokeOn) == 0) || r.Reason == gate.Shed && b.moved {
			t.Fatalf("%+v was refused with %+v", b.Request, r)
		}
		return
	}
	if m.closed || !slices.Contains(m.routes.Serving, b.Route) || !b.mayUse(b.Route.Attempt) {
		t.Fatalf("opened on %v, having broken on %v", b.Route, b.brokeOn)
	}
	m.open = append(m.open, b)
}

// take removes any one booking from a list.
func take(t *rapid.T, from *[]*booking) *booking {
	if len(*from) == 0 {
		t.Skip()
	}
	i := rapid.IntRange(0, len(*from)-1).Draw(t, "which")
	b := (*from)[i]
	*from = slices.Delete(*from, i, i+1)
	return b
}

func (m *machine) ended(b *booking, o gate.Outcome) {
	if m.lastUsed = m.now; o == gate.Unreachable {
		m.restsUntil[b.Route.Attempt] = m.now.Add(time.Second)
	}
}

func (m *machine) actions() map[string]func(*rapid.T) {
	outcomes := []gate.Outcome{gate.Broken, gate.Unreachable, gate.Served, gate.Abandoned}
	replicas := rapid.SliceOfDistinct(rapid.IntRange(0, 2), rapid.ID)
	return map[string]func(*rapid.T){
		"": m.check,
		"arrive": func(t *rapid.T) {
			for range rapid.IntRange(1, 8).Draw(t, "count") {
				m.lastUsed = m.now
				m.enter(t, &booking{Call: m.ask(m.request(t)), maxWait: m.limits.QueueWait})
			}
		},
		"cancel":     func(t *rapid.T) { m.Release(m.now, take(t, &m.waiting).Call, gate.Abandoned) },
		"steer":      m.steer,
		"set limits": m.setLimits,
		"answer": func(t *rapid.T) {
			b := take(t, &m.open)
			m.open = append(m.open, b)
			m.FirstToken(m.now, b.Call)
			b.Charge(rapid.Int().Draw(t, "prompt"), rapid.Int().Draw(t, "completion"))
		},
		"release twice": func(t *rapid.T) {
			b, o := take(t, &m.open), rapid.SampledFrom(outcomes).Draw(t, "outcome")
			m.ended(b, o)
			m.Release(m.now, b.Call, o)
			m.release(b.Call)
		},
		"move": func(t *rapid.T) {
			b, o := take(t, &m.open), rapid.SampledFrom(outcomes[:2]).Draw(t, "outcome")
			if m.ended(b, o); o == gate.Broken {
				b.brokeOn = append(b.brokeOn, b.Route.Attempt)
			}
			m.enter(t, &booking{Call: m.move(b.Call, o), maxWait: b.maxWait, moved: true, brokeOn: b.brokeOn})
		},
		"route": func(t *rapid.T) {
			m.routes = fleet.Routes{Coming: rapid.Bool().Draw(t, "coming")}
			for _, i := range replicas.Draw(t, "replicas") {
				m.routes.Serving = append(m.routes.Serving, worker(i, rapid.IntRange(0, 2).Draw(t, "slots")))
			}
			m.Route(m.now, m.routes)
		},
		"scrape": func(t *rapid.T) {
			gauge := rapid.IntRange(0, 9)
			s := fleet.Sample{Running: gauge.Draw(t, "running"), Waiting: gauge.Draw(t, "waiting")}
			s.KVUsage, s.KVTokens = float64(gauge.Draw(t, "cache"))/9, 200*int64(gauge.Draw(t, "size"))
			m.scrape(scrapeEvery, s, replicas.Draw(t, "answering")...)
		},
		"wait": func(t *rapid.T) { m.pass(time.Duration(rapid.IntRange(1, 60).Draw(t, "tenths")) * time.Second / 10) },
		"close, seldom": func(t *rapid.T) {
			if rapid.IntRange(0, 20).Draw(t, "dice") != 13 {
				t.Skip()
			}
			m.closed = true
			m.Close(m.now)
		},
	}
}

func (m *machine) check(t *rapid.T) {
	m.waiting = slices.DeleteFunc(m.waiting, func(b *booking) bool {
		if b.Waiting() != (b.wakes == 0) || b.wakes > 1 {
			t.Fatalf("waiting %v after %d wakes", b.Waiting(), b.wakes)
		}
		if !b.Waiting() {
			m.decided(t, b)
		}
		return !b.Waiting()
	})
	u := m.usage()
	m.checkBooks(t, u)
	m.checkWaiters(t, u)
}

func (m *machine) checkBooks(t *rapid.T, u fleet.Usage) {
	loads := map[fleet.Attempt]int{}
	for _, r := range m.routes.Serving {
		loads[r.Attempt] = 0
	}
	for _, b := range m.open {
		loads[b.Route.Attempt]++
	}
	m.checkBands(t, u)
	var arrivals int
	var bytes, arrivalBytes int64
	for _, b := range m.waiting {
		if bytes += b.Request.Bytes; !b.moved {
			arrivals++
			arrivalBytes += b.Request.Bytes
		}
	}
	if u.InFlight != len(m.open) || u.Queued != len(m.waiting) || u.QueuedBytes != bytes || !maps.Equal(u.Workers, loads) {
		t.Fatalf("usage is %+v; want %d waiting with %d bytes, and loads %v", u, len(m.waiting), bytes, loads)
	}
	if !u.LastUsed.Equal(m.lastUsed) {
		t.Fatalf("last used at %v, want %v", u.LastUsed, m.lastUsed)
	}
	// What is over a bound that has been lowered may stay, and may not grow.
	ceiling := cmp.Or(m.limits.MaxConcurrency, math.MaxInt)
	if arrivals > max(m.limits.QueueRequests, m.last.arrivals) || arrivalBytes > max(m.limits.QueueBytes, m.last.bytes) ||
		u.InFlight > max(ceiling, m.last.inFlight) || u.Window > ceiling {
		t.Fatalf("usage %+v is out of bounds", u)
	}
	m.last = holding{u.InFlight, arrivals, arrivalBytes}
}

func (m *machine) checkBands(t *rapid.T, u fleet.Usage) {
	want := map[int]fleet.Band{}
	for _, b := range slices.Concat(m.open, m.waiting) {
		band := want[b.Request.Priority]
		if band.Priority = b.Request.Priority; b.Waiting() {
			band.Queued++
		} else {
			band.InFlight++
		}
		want[band.Priority] = band
	}
	busy := slices.DeleteFunc(slices.Clone(u.Bands), func(b fleet.Band) bool { return b.InFlight == 0 && b.Queued == 0 })
	if !slices.Equal(busy, slices.SortedFunc(maps.Values(want), func(a, b fleet.Band) int { return b.Priority - a.Priority })) {
		t.Fatalf("bands are %v, want %v", u.Bands, want)
	}
}

// checkWaiters holds that everyone who waits has a reason to. Where requests
// differ, one may wait behind another, so the claim is that they never all wait
// while the workers are idle; every request in flight ends, and then they are.
func (m *machine) checkWaiters(t *rapid.T, u fleet.Usage) {
	load, capped, resting := 0, false, false
	for _, r := range m.routes.Serving {
		load += u.Workers[r.Attempt]
		capped = capped || m.limits.Detector == fleet.Concurrency && u.Workers[r.Attempt] >= m.limits.Concurrency
		resting = resting || m.now.Before(m.restsUntil[r.Attempt])
	}
	room := load < u.Window && (m.limits.MaxConcurrency == 0 || u.InFlight < m.limits.MaxConcurrency)
	for _, b := range m.waiting {
		room := room && (!capped || !resting && !m.anyBroke()) // the only worker below its limit may be no use
		if !m.plain {
			room = u.InFlight == 0 && (!resting || !b.pinned())
		}
		hope, free := m.routes.Coming && !b.pinned(), false
		for _, r := range m.routes.Serving {
			if b.mayUse(r.Attempt) {
				hope, free = true, free || !m.now.Before(m.restsUntil[r.Attempt])
			}
		}
		waited := m.now.Sub(b.since)
		hope = hope || !b.pinned() && len(m.routes.Serving) > 0 && waited < 5*time.Second
		if m.closed || !hope || room && free || waited >= b.maxWait {
			t.Fatalf("request %s is stranded after %v: %+v", b.Request.ID, waited, u)
		}
	}
	if len(m.routes.Serving) > 0 && u.Window < 1 {
		t.Fatalf("the window is shut: %+v", u)
	}
}

func (m *machine) anyBroke() bool {
	return slices.ContainsFunc(m.waiting, func(b *booking) bool { return len(b.brokeOn) > 0 })
}

func (m *machine) checkNoLoadIsLeft(t *rapid.T) {
	for _, c := range m.Candidates(m.now, m.admit()) {
		if c.InFlight != 0 {
			t.Fatalf("at the end: %+v", c)
		}
	}
}

const longestWait = 20 * time.Second

func anyLimits(t *rapid.T) fleet.Limits {
	return fleet.Limits{
		MaxWaiting:     rapid.IntRange(0, 4).Draw(t, "threshold"),
		MaxConcurrency: rapid.IntRange(0, 6).Draw(t, "ceiling"),
		QueueRequests:  rapid.SampledFrom([]int{20, 3, 0}).Draw(t, "queue"),
		QueueBytes:     rapid.SampledFrom([]int64{100, 100, 50}).Draw(t, "queue bytes"),
		QueueWait:      rapid.SampledFrom([]time.Duration{longestWait, 3 * time.Second, 0}).Draw(t, "wait"),
		WaitBudget:     rapid.SampledFrom([]time.Duration{0, 0, 2 * time.Second}).Draw(t, "budget"),
		Detector:       rapid.SampledFrom([]fleet.Detector{"", fleet.Concurrency, fleet.Utilization}).Draw(t, "detector"),
		Concurrency:    rapid.IntRange(1, 3).Draw(t, "concurrency"),
		Headroom:       rapid.SampledFrom([]float64{0, 0.5}).Draw(t, "headroom"),
		Policy:         rapid.SampledFrom([]fleet.Policy{"", fleet.CacheAware, fleet.RoundRobin}).Draw(t, "policy"),
	}
}

func TestG1NoOrderOfEventsLeaksATicketOrStrandsAWaiter(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		if err := seed.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		l := anyLimits(t)
		m := &machine{driver: drive(l, l.MaxConcurrency), limits: l, routes: fleet.Routes{Coming: true}, restsUntil: map[fleet.Attempt]time.Time{}}
		m.plain = rapid.Bool().Draw(t, "plain")
		for range 4 { // longer runs than rapid's default
			t.Repeat(m.actions())
		}
		for m.check(t); len(m.open) > 0; m.check(t) {
			m.ended(m.open[0], gate.Served)
			m.release(m.open[0].Call)
			m.open = m.open[1:]
		}
		m.pass(longestWait)
		m.check(t)
		for _, b := range m.open {
			m.release(b.Call)
		}
		m.pass(10 * time.Minute)
		if u := m.usage(); u.Queued > 0 || u.InFlight > 0 || len(u.Bands) > 0 {
			t.Fatalf("at the end: %+v", u)
		}
		m.checkNoLoadIsLeft(t)
	})
}
