package gate_test

import (
	"flag"
	"maps"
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
}

type booking struct {
	*gate.Call
	since   time.Time
	moved   bool
	brokeOn []fleet.Attempt
	wakes   int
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
		return
	}
	if m.closed || !slices.Contains(m.routes.Serving, b.Route) || slices.Contains(b.brokeOn, b.Route.Attempt) {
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
	if o == gate.Unreachable {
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
				m.enter(t, &booking{Call: m.admitBytes(rapid.Int64Range(0, 40).Draw(t, "bytes"))})
			}
		},
		"cancel": func(t *rapid.T) { m.Release(m.now, take(t, &m.waiting).Call, gate.Abandoned) },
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
			m.enter(t, &booking{Call: m.move(b.Call, o), moved: true, brokeOn: b.brokeOn})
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
	ceiling := m.limits.MaxConcurrency
	if arrivals > m.limits.QueueRequests || arrivalBytes > m.limits.QueueBytes || ceiling > 0 && max(u.InFlight, u.Window) > ceiling {
		t.Fatalf("usage %+v is out of bounds", u)
	}
}

// checkWaiters holds that everyone who waits has a reason to.
func (m *machine) checkWaiters(t *rapid.T, u fleet.Usage) {
	load := 0
	for _, r := range m.routes.Serving {
		load += u.Workers[r.Attempt]
	}
	room := load < u.Window && (m.limits.MaxConcurrency == 0 || u.InFlight < m.limits.MaxConcurrency)
	for _, b := range m.waiting {
		hope, free := m.routes.Coming, false
		for _, r := range m.routes.Serving {
			if !slices.Contains(b.brokeOn, r.Attempt) {
				hope, free = true, free || !m.now.Before(m.restsUntil[r.Attempt])
			}
		}
		waited := m.now.Sub(b.since)
		hope = hope || len(m.routes.Serving) > 0 && waited < 5*time.Second
		if m.closed || !hope || room && free || waited >= m.limits.QueueWait {
			t.Fatalf("request %s is stranded after %v: %+v", b.Request.ID, waited, u)
		}
	}
	if len(m.routes.Serving) > 0 && u.Window < 1 {
		t.Fatalf("the window is shut: %+v", u)
	}
}

func TestG1NoOrderOfEventsLeaksATicketOrStrandsAWaiter(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		if err := seed.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		l := fleet.Limits{
			MaxWaiting:     rapid.IntRange(0, 4).Draw(t, "threshold"),
			MaxConcurrency: rapid.IntRange(0, 6).Draw(t, "ceiling"),
			QueueRequests:  rapid.SampledFrom([]int{20, 3, 0}).Draw(t, "queue"),
			QueueBytes:     100,
			QueueWait:      rapid.SampledFrom([]time.Duration{20 * time.Second, 3 * time.Second, 0}).Draw(t, "wait"),
		}
		m := &machine{driver: drive(l, l.MaxConcurrency), limits: l, routes: fleet.Routes{Coming: true}, restsUntil: map[fleet.Attempt]time.Time{}}
		for range 4 { // longer runs than rapid's default
			t.Repeat(m.actions())
		}
		for m.check(t); len(m.open) > 0; m.check(t) {
			m.release(m.open[0].Call)
			m.open = m.open[1:]
		}
		m.pass(l.QueueWait)
		m.check(t)
		if u := m.usage(); u.Queued > 0 || u.InFlight != len(m.open) {
			t.Fatalf("at the end: %+v", u)
		}
	})
}
