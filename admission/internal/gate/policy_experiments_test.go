package gate_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/sim"
	"launcherd/internal/tune/policy"
)

// A source is one tenant's streamed requests.
type source struct {
	tenant     string
	base, peak float64 // arrivals a second; the peak, if any, is the last 10 s of every 40
	in, out    float64
}

type workload struct {
	name    string
	profile sim.Profile
	goal    fleet.Goal
	sources []source
}

var (
	chatGoal = fleet.Goal{TTFT: time.Second, TPOT: 50 * time.Millisecond}

	steadyWorkloads = []workload{
		{"Steady, 0.8x capacity", sim.H100(), chatGoal, []source{{base: 39, in: 512, out: 128}}},
		{"Steady, 1.3x", sim.H100(), chatGoal, []source{{base: 63, in: 512, out: 128}}},
		{"Steady, 1.3x, a goal of 15 ms a token", sim.H100(), fleet.Goal{TTFT: time.Second, TPOT: 15 * time.Millisecond}, []source{{base: 63, in: 512, out: 128}}},
		{"Steady, KV-bound", smallCache(), fleet.Goal{TTFT: 2 * time.Second, TPOT: 12 * time.Millisecond}, []source{{base: 8, in: 300, out: 1000}}},
	}
	changingWorkloads = []workload{
		{"Bursty", sim.H100(), chatGoal, []source{{base: 20, peak: 120, in: 512, out: 128}}},
		{"Adversarial tenants", sim.H100(), chatGoal, []source{
			{tenant: "chat", base: 10, in: 300, out: 128},
			{tenant: "bursts", base: 1, peak: 30, in: 512, out: 128},
			{tenant: "documents", base: 4, in: 12_000, out: 200},
		}},
	}
)

// A turn is a decision and its time.
type turn struct {
	at time.Duration
	policy.Decision
}

// contest returns the share of a workload's requests that met their goal, as their clients saw it.
func contest(w workload, name string, waitBudget, lasting time.Duration, seed uint64) (share float64, turns []turn) {
	limits := roomy
	limits.Goal, limits.WaitBudget = w.goal, waitBudget
	r := newRig(w.profile, limits)
	r.start(1)
	tuner := policy.New(r.now(), policy.Model{Adapting: fleet.Adapting{Policy: name}, Goal: w.goal}, fleet.Tally{})
	r.gate.SetKnobs(r.now(), tuner.Knobs())
	r.onScrape = func(u fleet.Usage, _ []sim.Stats) {
		for _, d := range tuner.Step(r.now(), policy.Reading{Tally: r.gate.Tally(), Usage: u, Workers: 1, Slots: w.profile.MaxSeqs}).Decisions {
			if r.clock.Now() < lasting {
				turns = append(turns, turn{r.clock.Now(), d})
			}
		}
		r.gate.SetKnobs(r.now(), tuner.Knobs())
	}

	var jobs stream
	for i, s := range w.sources {
		draws, lengths, most := rand.New(rand.NewPCG(seed, uint64(i))), around(s.in, s.out), max(s.base, s.peak)
		for at := time.Duration(0); at < lasting; at += time.Duration(draws.ExpFloat64() / most * float64(time.Second)) {
			if inPeak := at%(40*time.Second) >= 30*time.Second; inPeak || draws.Float64()*most < s.base {
				j := &job{Request: fleet.Request{Tenant: s.tenant, Streams: true}}
				j.Tokens, j.output = lengths(draws)
				jobs = append(jobs, j)
				r.clock.After(at, func() { r.offer(j) })
			}
		}
	}
	r.clock.Run(lasting + time.Minute) // whoever has not finished by then is too late
	for _, j := range jobs {
		if j.done > 0 && j.first-j.sent <= w.goal.TTFT && j.done-j.first <= w.goal.TPOT*time.Duration(j.output-1) {
			share += 1 / float64(len(jobs))
		}
	}
	return share, turns
}

func TestSimulatedAdaptivePolicyMeetsMoreGoalsThanTheLiteralOneOrNone(t *testing.T) {
	heavy(t)
	const lasting = 2 * time.Minute
	var lead float64
	for _, w := range slices.Concat(steadyWorkloads, changingWorkloads) {
		var none, fixed, literal, adaptive []float64
		var literalTurns, adaptiveTurns int
		for seed := range uint64(3) {
			n, _ := contest(w, "", 0, lasting, seed)
			f, _ := contest(w, "", w.goal.TTFT/2, lasting, seed)
			l, flaps := contest(w, policy.Literal, 0, lasting, seed)
			a, turns := contest(w, policy.Adaptive, 0, lasting, seed)
			none, fixed, literal, adaptive = append(none, n), append(fixed, f), append(literal, l), append(adaptive, a)
			literalTurns, adaptiveTurns = max(literalTurns, len(flaps)), max(adaptiveTurns, len(turns))
			if lead = max(lead, a-max(n, l)); a < max(n, l) {
				t.Errorf("%s, seed %d: %.4f met the goal, against %.4f with no policy and %.4f with the literal one", w.name, seed, a, n, l)
			}
		}
		t.Logf("[policy] Workload: %s | No policy: %s | A fixed `wait_budget`: %s | `literal`: %s | `adaptive`: %s | Decisions, `literal`: %d | Decisions, `adaptive`: %d",
			w.name, extent(none), extent(fixed), extent(literal), extent(adaptive), literalTurns, adaptiveTurns)
	}
	if lead < 0.2 {
		t.Errorf("the greatest lead is %.2f, want 0.2", lead)
	}
}

func TestAdaptivePolicyTurnsNoKnobBackUnderSteadyLoad(t *testing.T) {
	heavy(t)
	for _, w := range steadyWorkloads {
		for seed := range uint64(2) {
			if _, turns := contest(w, policy.Adaptive, 0, 8*time.Minute, seed); reversed(turns) != "" {
				t.Errorf("%s, seed %d: %s turned back: %v", w.name, seed, reversed(turns), turns)
			}
		}
	}
	if _, turns := contest(steadyWorkloads[3], policy.Literal, 0, 2*time.Minute, 0); reversed(turns) == "" {
		t.Error("the literal policy should be seen to oscillate")
	}
}

// reversed returns a knob that was both tightened and eased, or "".
func reversed(turns []turn) policy.Knob {
	tightened := map[policy.Knob]bool{}
	for _, t := range turns {
		tighter := t.From == "off" || t.To != "off" && amount(t.To) < amount(t.From)
		if was, ok := tightened[t.Knob]; ok && was != tighter {
			return t.Knob
		}
		tightened[t.Knob] = tighter
	}
	return ""
}

func amount(setting string) (v float64) {
	if d, err := time.ParseDuration(setting); err == nil {
		return d.Seconds()
	}
	_, _ = fmt.Sscan(setting, &v) // the number that it begins with
	return v
}

func extent(shares []float64) string {
	low, high := fmt.Sprintf("%.0f", 100*slices.Min(shares)), fmt.Sprintf("%.0f", 100*slices.Max(shares))
	if low == high {
		return low + "%"
	}
	return low + " to " + high + "%"
}
