package tuner

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"launcherd/internal/fleet"
)

// A node is one model's launcher and gate.
type node struct {
	mu     sync.Mutex
	state  fleet.ModelState
	total  fleet.Tally
	knobs  fleet.Knobs
	events []string
	orders []string
	fails  bool
	tuner  *Tuner
	stop   func()
}

func (n *node) with(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
}

func (n *node) State() (s fleet.State) {
	n.with(func() { s.Models = []fleet.ModelState{n.state} })
	return s
}

func (n *node) Override(_ context.Context, _ string, o fleet.Overlay) (err error) {
	n.with(func() {
		n.orders = append(n.orders, "["+strings.TrimSpace(o.Source+" "+strings.Join(o.Flags, " "))+"]")
		if n.fails {
			err = errors.New("m/0 failed to start")
		} else if n.state.Layers.Overlay = &o; o.Source == "" && o.Flags == nil {
			n.state.Layers.Overlay = nil
		}
	})
	return err
}

func (n *node) Tally() (t fleet.Tally) {
	n.with(func() { t = n.total })
	return t
}

func (n *node) SetKnobs(k fleet.Knobs) { n.with(func() { n.knobs = k }) }
func (*node) Usage() fleet.Usage       { return fleet.Usage{} }
func (*node) Sample() fleet.Sample     { return fleet.Sample{} }

// traffic is a second of two workers, in which 20 requests are answered.
func traffic(batch, met, refused float64) fleet.Tally {
	twenty := fleet.Moments{N: 20}
	return fleet.Tally{Arrivals: twenty, Waits: twenty, Prompts: twenty, Begun: 20, Met: met, Refused: refused, Sampled: 2, Running: 2 * batch}
}

var (
	quiet      = traffic(10, 20, 0)
	busy       = traffic(60, 20, 0)
	overloaded = traffic(100, 20, 20)
	ailing     = traffic(10, 10, 0)
	misdrafted = quiet.Plus(fleet.Tally{Drafted: 400, Accepted: 40})
)

// tuned runs a test in virtual time, on a model that may be restarted.
func tuned(t *testing.T, test func(*testing.T, *node)) {
	synctest.Test(t, func(t *testing.T) {
		ready := fleet.WorkerState{Phase: fleet.Ready}
		n := &node{state: fleet.ModelState{
			Model: fleet.Model{
				Name: "m", Speculative: `{"method":"ngram","num_speculative_tokens":4}`,
				Adapting: fleet.Adapting{Policy: "adaptive", RestartAfter: 10 * time.Minute, Variants: []fleet.Variant{{Name: "org/m-FP8", Source: "org/m-FP8"}}},
			},
			Routes: fleet.Routes{Serving: []fleet.Route{{Slots: 100}, {Slots: 100}}}, Workers: []fleet.WorkerState{ready, ready},
		}}
		n.stop = func() {}
		n.reload(t)
		test(t, n)
	})
}

// reload puts a new tuner in the place of the last.
func (n *node) reload(t *testing.T) {
	n.stop()
	var ctx context.Context
	ctx, n.stop = context.WithCancel(t.Context())
	n.tuner = New(n, func(string) (Gate, bool) { return n, true }, func(e fleet.Event) { n.with(func() { n.events = append(n.events, e.Message) }) })
	go n.tuner.Run(ctx)
	time.Sleep(time.Second / 2) // so that the traffic comes between the ticks
}

// serve passes some minutes, and checks which restarts were ordered in them and what stands in the way of the next.
func (n *node) serve(t *testing.T, minutes int, second fleet.Tally, orders, obstacle string) {
	t.Helper()
	for range 60 * minutes {
		n.with(func() { n.total = n.total.Plus(second) })
		time.Sleep(time.Second)
	}
	advice, err := n.tuner.Advise("m")
	n.with(func() {
		if got := strings.Join(n.orders, " "); err != nil || got != orders || !strings.Contains(advice.Obstacle, obstacle) {
			t.Fatalf("got %q and %q, %v; want %q and %q, after:\n%s", got, advice.Obstacle, err, orders, obstacle, strings.Join(n.events, "\n"))
		}
		n.orders = nil
	})
}

const shallow = `[--speculative-config {"method":"ngram","num_speculative_tokens":1}]`

func TestVariantWaitsForThePeakToPassAndIsUndoneIfItServesWorse(t *testing.T) {
	tuned(t, func(t *testing.T, n *node) {
		n.serve(t, 25, overloaded, "", "could not carry the load")
		n.serve(t, 5, busy, "", "could not carry the load")
		n.serve(t, 1, quiet, "[org/m-FP8]", "")
		n.serve(t, 3, traffic(10, 2, 0), "", "")
		n.serve(t, 2, traffic(10, 2, 0), "[]", "have failed")
		n.serve(t, 40, quiet, "", "have failed")
	})
}

func TestRestartsAreHeldSpacedAndWithdrawnWithThePolicy(t *testing.T) {
	tuned(t, func(t *testing.T, n *node) {
		n.serve(t, 9, misdrafted, "", "throughout another")
		n.serve(t, 2, misdrafted, shallow, "")
		n.serve(t, 28, quiet.Plus(fleet.Tally{Drafted: 400}), "", "too recent")
		n.serve(t, 2, quiet, "[--speculative-config off]", "")
		n.with(func() { n.state.Model.Adapting = fleet.Adapting{} })
		n.serve(t, 1, ailing, "[]", "")
	})
}

func TestTheNextDaemonGoesOnFromTheEngineSettingsInForce(t *testing.T) {
	tuned(t, func(t *testing.T, n *node) {
		n.serve(t, 11, quiet.Plus(fleet.Tally{Drafted: 400}), "[--speculative-config off]", "")
		n.reload(t)
		n.serve(t, 23*60, quiet, "", "")
		n.serve(t, 2*60, quiet, shallow, "")
	})
}

func TestKeptSettingsAreWithdrawnIfThePolicyOrTheWorkersCannotHaveThem(t *testing.T) {
	for _, change := range []func(*fleet.ModelState){
		func(s *fleet.ModelState) { s.Model.Adapting.RestartAfter = 0 },
		func(s *fleet.ModelState) { s.Model.Adapting.Variants = nil },
		func(s *fleet.ModelState) { s.Workers = []fleet.WorkerState{{Phase: fleet.Failed, FailedStarts: 1}} },
	} {
		tuned(t, func(t *testing.T, n *node) {
			n.with(func() { n.state.Layers.Overlay = &fleet.Overlay{Source: "org/m-FP8"} })
			n.reload(t)
			n.serve(t, 1, quiet, "", "")
			n.with(func() { change(&n.state) })
			n.reload(t)
			n.serve(t, 1, quiet, "[]", "")
		})
	}
}

func TestSettingsThatCannotStartAreNotTriedAgain(t *testing.T) {
	tuned(t, func(t *testing.T, n *node) {
		n.with(func() { n.fails = true })
		n.serve(t, 60, misdrafted, shallow, "have failed")
		if last := n.events[len(n.events)-1]; last != "m keeps the settings that it had: m/0 failed to start" {
			t.Errorf("the last event is %q", last)
		}
	})
}

func TestNothingIsRestartedUnaskedOrWithoutAStandIn(t *testing.T) {
	for obstacle, change := range map[string]func(*fleet.ModelState){
		"tuning.restarts": func(s *fleet.ModelState) { s.Model.Adapting.RestartAfter = 0 },
		"is not true":     func(s *fleet.ModelState) { s.Model.Adapting = fleet.Adapting{} },
		"no other worker": func(s *fleet.ModelState) { s.Routes.Serving = s.Routes.Serving[:1] },
		"not every worker": func(s *fleet.ModelState) {
			s.Workers = []fleet.WorkerState{{Phase: fleet.Ready}, {Phase: fleet.Failed}}
		},
		"a sweep": func(s *fleet.ModelState) { s.Layers.Swept = true },
	} {
		tuned(t, func(t *testing.T, n *node) {
			n.with(func() { change(&n.state) })
			n.serve(t, 12, misdrafted, "", obstacle)
		})
	}
}

func TestKnobsComeOffWithThePolicy(t *testing.T) {
	tuned(t, func(t *testing.T, n *node) {
		for _, name := range []string{"literal", ""} {
			n.with(func() { n.state.Model.Adapting = fleet.Adapting{Policy: name} })
			n.serve(t, 1, ailing, "", "")
			n.with(func() {
				if on := n.knobs.BatchCap == 1; on != (name != "") || !on && n.knobs != (fleet.Knobs{}) {
					t.Errorf("policy %q: got %+v", name, n.knobs)
				}
			})
		}
	})
}
