package policy

import (
	"math"
	"slices"
	"testing"
	"time"

	"launcherd/internal/fleet"
)

// follow runs rules on a model whose behaviour depends on the settings, and returns those after each step.
func follow(r rules, steps int, behave func(Settings) Observation) (history []Settings) {
	r, s := r.start()
	for range steps {
		o, d := behave(s), &draft{s, map[Knob]string{}}
		o.Seconds = 2
		r = r.step(o, d)
		history = append(history, d.Settings)
		s = d.Settings
	}
	return history
}

func caps(history []Settings) (caps []int) {
	for _, s := range history {
		caps = append(caps, s.BatchCap)
	}
	return caps
}

// clients is a closed loop, which meets its goal up to a batch.
func clients(n, bearable int) func(Settings) Observation {
	return func(s Settings) Observation {
		o := Observation{Met: 1, Queued: float64(max(0, n-s.BatchCap))}
		if s.BatchCap > bearable {
			o.Met = 0
		}
		return o
	}
}

func TestLiteralPolicyHasItsKnownFaults(t *testing.T) {
	for name, c := range map[string]struct {
		behave func(Settings) Observation
		want   []int
	}{
		"a miss takes the cap to one":       {clients(30, 0), []int{1, 1}},
		"thirty steady clients cycle":       {clients(30, 512), []int{16, 32, 16, 32}},
		"a goal that breaks above 64 too":   {clients(500, 64), []int{48, 64, 80, 48}},
		"48 of 128 clients are left queued": {clients(128, 512), []int{48, 64, 80, 80}},
	} {
		if got := caps(follow(literal{}, len(c.want), c.behave)); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestLiteralPolicyTurnsEachKnobAtItsThreshold(t *testing.T) {
	model := Model{Depth: 2, Adapting: fleet.Adapting{Variants: make([]fleet.Variant, 2)}}
	for _, c := range []struct {
		o    Observation
		want Settings
	}{
		{Observation{Met: 0.85, Queued: 16, KVUsage: 0.85, Arrivals: 25, Prompt: 200}, Settings{Knobs: fleet.Knobs{BatchCap: 32, KVBudget: 0.7}}},
		{Observation{Met: 1, Queued: 17, KVUsage: 0.86, Arrivals: 26, Prompt: 199}, Settings{fleet.Knobs{BatchCap: 32, KVBudget: 0.6, PrefillLimit: 8192}, Engine{4, 1}}},
		{Observation{Met: 1, Queued: 23, KVUsage: 0.49, Prompt: 2001}, Settings{Knobs: fleet.Knobs{BatchCap: 48, KVBudget: 0.8}}},
		{Observation{Met: 1, Queued: 6, Preemptions: 1, Prompt: 2001, Tenants: true}, Settings{Knobs: fleet.Knobs{BatchCap: 16, KVBudget: 0.6, LongPrompt: 2000}}},
	} {
		if got := follow(literal{Model: model}, 1, func(Settings) Observation { return c.o })[0]; got != c.want {
			t.Errorf("%+v:\ngot %+v, want %+v", c.o, got, c.want)
		}
	}
}

var chat = Model{Goal: fleet.Goal{TTFT: time.Second, TPOT: 50 * time.Millisecond}}

// crowded is an engine of 256 slots with a standing queue, whose pace is linear in its batch.
func crowded(alone, each float64) func(Settings) Observation {
	return func(s Settings) Observation {
		o := Observation{Slots: 256, Batch: 256, Delayed: 1, Accepted: -1}
		if s.BatchCap > 0 {
			o.Batch = float64(s.BatchCap)
		}
		if o.Pace = alone + each*o.Batch; o.Pace > chat.Goal.TPOT.Seconds() {
			o.Slow = 1
		}
		return o
	}
}

func TestBatchCapSettlesWithinTheGoalWhateverTheQueue(t *testing.T) {
	got := caps(follow(adaptive{Model: chat}, 500, crowded(0.01, 0.001)))
	if last := got[20]; last < 25 || last > 40 || slices.Min(got[20:]) != slices.Max(got[20:]) {
		t.Errorf("got %v, want a steady cap from 25 to 40", slices.Compact(got))
	}
	if got := caps(follow(adaptive{Model: chat}, 100, crowded(0.01, 0.0001))); slices.Max(got) > 0 {
		t.Errorf("a queue alone set a cap: %v", slices.Compact(got))
	}
}

func TestBatchCapIsGivenUpWhereNoBatchMeetsTheGoal(t *testing.T) {
	if got := caps(follow(adaptive{Model: chat}, 200, crowded(0.06, 0.001))); slices.Max(got) == 0 || slices.Max(got[10:]) > 0 {
		t.Errorf("got %v, want a try and then no cap", slices.Compact(got))
	}
}

func TestKnobsEaseAndThenComeOffOnceTheTroubleHasPassed(t *testing.T) {
	step := 0
	history := follow(adaptive{Model: chat}, 400, func(s Settings) Observation {
		switch step++; {
		case step <= 20:
			o := crowded(0.01, 0.001)(s)
			o.Late, o.Wait, o.Reading, o.ReadRate, o.Prompt, o.PromptStd, o.Preemptions = 1, 2, 1, 30_000, 1000, 3000, 1
			return o
		case step <= 60:
			return crowded(0.01, 0.0001)(s)
		}
		return Observation{Met: 1, Accepted: -1}
	})
	tight, eased, last := history[19].Knobs, history[59].Knobs, history[399].Knobs
	if want := (fleet.Knobs{BatchCap: tight.BatchCap, KVBudget: 0.5, PrefillLimit: 10_000, LongPrompt: 2000, WaitBudget: 600 * time.Millisecond}); tight != want {
		t.Errorf("in trouble: got %+v, want %+v", tight, want)
	}
	if eased.BatchCap <= tight.BatchCap || eased.KVBudget <= tight.KVBudget || last != (fleet.Knobs{}) {
		t.Errorf("got %+v, then %+v, then %+v", tight, eased, last)
	}
}

func TestSpeculationFollowsAcceptanceAndBatchAndDoesNotChaseItself(t *testing.T) {
	model := chat
	model.Depth = 4
	for _, c := range []struct {
		chance, batch float64
		want          int
	}{{0.9, 100, 4}, {0.6, 1, 4}, {0.6, 50, 2}, {0.4, 100, 0}, {0.05, 1, 0}} {
		for _, s := range follow(adaptive{Model: model}, 20, func(s Settings) Observation {
			o := Observation{Batch: c.batch, Slots: 128, Depth: s.Depth, Accepted: -1, Prompt: 5000}
			if k := float64(s.Depth); k > 0 {
				o.Accepted = c.chance * (1 - math.Pow(c.chance, k)) / (1 - c.chance) / k
			}
			return o
		}) {
			if s.Depth != c.want {
				t.Fatalf("%+v: got a depth of %d", c, s.Depth)
			}
		}
	}
}
