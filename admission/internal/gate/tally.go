package gate

import (
	"cmp"
	"time"

	"launcherd/internal/fleet"
)

// A meter keeps the tally of a gate's traffic, from the times that the gate is given anyway.
type meter struct {
	fleet.Tally
	tenant    string    // of the last arrival
	busySince time.Time // what came before is in the tally
}

// Tally returns the sums of the gate's traffic so far.
func (g *Gate) Tally() fleet.Tally { return g.meter.Plus(g.pool.Tally()) }

func (m *meter) arrive(c *Call) {
	if c.Request.Tenant != m.tenant && m.Arrivals.N > 0 {
		m.Handovers++
	}
	m.tenant = c.Request.Tenant
	m.Arrivals.Add(float64(c.Request.Tokens))
}

func (m *meter) open(now time.Time, c *Call, first bool) {
	if first {
		m.busySince = now
	}
	if m.Waits.Add(c.age(now).Seconds()); c.Waiting() {
		m.Delayed++
	}
}

func (m *meter) firstToken(now time.Time, c *Call, goal fleet.Goal) {
	c.reading = max(now.Sub(c.openedAt), 1)
	m.Readings.Add(c.reading.Seconds())
	m.begin(c.age(now) > goal.TTFT)
}

func (m *meter) begin(late bool) {
	if m.Begun++; late {
		m.Late++
	}
}

// end counts a call that leaves its worker. Only a reply with tokens says anything of the engines.
func (m *meter) end(now time.Time, c *Call, o Outcome, goal fleet.Goal, workers int) {
	m.Busy += now.Sub(m.busySince).Seconds() * float64(max(workers, 1))
	m.busySince = now
	if o != Served || c.prompt <= 0 && c.completion <= 0 {
		return
	}
	prompt, reply := float64(cmp.Or(c.prompt, c.claim.Tokens())), float64(c.completion)
	service, waited := now.Sub(c.openedAt).Seconds(), c.age(c.openedAt).Seconds()
	m.Prompts.Add(prompt)
	m.Replies.Add(reply)
	m.Products += prompt * reply
	m.Service += service

	ttft, writing := goal.TTFT.Seconds(), goal.TPOT.Seconds()*max(reply/float64(c.place.Cost)-1, 1)
	late, slow := waited+c.reading.Seconds() > ttft, service-c.reading.Seconds() > writing
	if c.reading == 0 { // with no first token to go by, the whole is judged, and a long wait takes the blame
		missed := waited+service > ttft+writing
		late = missed && waited > ttft/2
		slow = missed && !late
		m.begin(late)
	}
	if slow {
		m.Slow++
	} else if !late {
		m.Met++
	}
}

// age returns how long c had been at the gate by a time, less any on workers that broke.
func (c *Call) age(at time.Time) time.Duration { return c.maxWait - c.deadline.Sub(at) }
