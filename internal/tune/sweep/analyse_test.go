package sweep

import (
	order "cmp"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"launcherd/internal/expect"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line still wins
	_ = flag.Set("rapid.nofailfile", "true")
	m.Run()
}

// published is gpt-oss-20b on one H100, by stage and value (alexagriffith/flow-control-benchmarks).
var published = map[string]Figures{
	"curve 8": {RPS: 7.91}, "curve 16": {RPS: 14.43}, "curve 24": {RPS: 18.72}, "curve 32": {RPS: 23.50}, "curve 48": {RPS: 30.08},
	"curve 64": {RPS: 36.93}, "curve 96": {RPS: 43.13}, "curve 128": {RPS: 48.96}, "curve 160": {RPS: 50.66},

	Sequences + " 64":  {RPS: 37.83, TTFT95: 3393, TPOT95: 12.62},
	Sequences + " 96":  {RPS: 43.53, TTFT95: 2270, TPOT95: 16.53},
	Sequences + " 128": {RPS: 50.53, TTFT95: 1822, TPOT95: 19.57},
	Sequences + " 160": {RPS: 50.71, TTFT95: 1365, TPOT95: 27.05},
	Sequences + " 192": {RPS: 51.93, TTFT95: 1691, TPOT95: 28.86},

	Tokens + " 4096":  {RPS: 47.81, TTFT95: 1877, TPOT95: 20.51},
	Tokens + " 8192":  {RPS: 50.53, TTFT95: 1822, TPOT95: 19.57},
	Tokens + " 16384": {RPS: 48.74, TTFT95: 2162, TPOT95: 22.75},

	"compare A": {RPS: 40}, "compare B": {RPS: 50},
}

func publishedMethod() Config {
	return Config{
		Curve: []int{8, 16, 24, 32, 48, 64, 96, 128, 160, 192}, Repeats: 3,
		Axes: []Axis{{Flag: Sequences}, {Flag: Tokens, Values: []string{"4096", "8192", "16384"}}},
	}
}

func asPublished(r *Run) { r.Figures = published[r.Stage+" "+r.Value] }

// play takes a sweep to its end on figures that are made up.
func play(c Config, measure func(*Run)) (a Analysis, runs []Run) {
	for a = Analyse(c, nil); a.Next != nil; a = Analyse(c, runs) {
		r := Run{Step: *a.Next}
		measure(&r)
		runs = append(runs, r)
	}
	return a, runs
}

func valuesOf(stage string, runs []Run) string {
	var values []string
	for _, r := range runs {
		if r.Stage == stage {
			values = append(values, r.Value)
		}
	}
	return strings.Join(values, " ")
}

func TestThePublishedMeasurementsGive128And8192(t *testing.T) {
	a, runs := play(publishedMethod(), asPublished)
	expect.Equal(t, "the knee", a.Knee, 128)
	expect.Equal(t, "the clients", a.Clients, 192)
	expect.Equal(t, "the choice", a.Flags, []string{Sequences, "128", Tokens, "8192"})
	expect.Equal(t, "the curve", valuesOf(StageCurve, runs), "8 16 24 32 48 64 96 128 160")
	expect.Equal(t, "the sequences", valuesOf(Sequences, runs), "64 96 128 160 192 96 128 160 192 96 128 160 192")
	expect.Equal(t, "the comparison", valuesOf(StageCompare, runs), "A B B A A B")
	expect.Equal(t, "the gain", a.Comparison.Throughput, 0.25)
	for _, r := range runs {
		if r.Stage == Tokens {
			expect.Equal(t, "the flags of a matched run", r.Flags, []string{Sequences, "128", Tokens, r.Value})
		}
	}
}

func TestAGoalRulesValuesOut(t *testing.T) {
	for _, c := range []struct {
		goal   Goal
		rate   float64
		chosen string
	}{
		{Goal{TPOT: 17}, 0, "96"},
		{Goal{TTFT: 1500}, 0, "160"},
		{Goal{TTFT: 1500}, 30, "128"}, // the open loop judges that
		{Goal{TPOT: 5}, 0, ""},
	} {
		config := publishedMethod()
		config.Axes, config.Goal, config.Rate = config.Axes[:1], c.goal, c.rate
		a, _ := play(config, asPublished)
		expect.Equal(t, fmt.Sprint("the choice under a ", c.goal), a.Choices[0].Chosen, c.chosen)
		expect.Equal(t, "whether it failed", a.Failure != "", c.chosen == "")
	}
}

func TestTheCurveEndsWhereItMissesTheGoal(t *testing.T) {
	c := publishedMethod()
	c.Goal.TPOT = 50
	_, runs := play(c, func(r *Run) { r.Figures = Figures{RPS: float64(r.Clients), TPOT95: float64(r.Clients)} })
	expect.Equal(t, "the curve", valuesOf(StageCurve, runs), "8 16 24 32 48 64")
	expect.Equal(t, "the sequences", valuesOf(Sequences, runs), "24 36 48 60 72")
}

func TestNoiseIsToldAndDoesNotChangeTheChoice(t *testing.T) {
	a, _ := play(publishedMethod(), func(r *Run) {
		asPublished(r)
		r.Figures.RPS *= []float64{1, 0.96, 1.04}[r.Repeat-1]
	})
	expect.Equal(t, "the choice", a.Flags, []string{Sequences, "128", Tokens, "8192"})
	var alike []string
	for _, p := range slices.Concat(a.Choices[0].Points, a.Choices[1].Points) {
		if p.WithinNoise {
			alike = append(alike, p.Value)
		}
	}
	expect.Equal(t, "within the noise", alike, []string{"160", "192", "4096", "16384"})
}

func TestALuckyFirstRunIsFoundOut(t *testing.T) {
	a, _ := play(publishedMethod(), func(r *Run) {
		if asPublished(r); r.Value == "64" && r.Stage == Sequences && r.Repeat == 1 {
			r.Figures.RPS = 60
		}
	})
	expect.Equal(t, "the choice", a.Choices[0].Chosen, "128")
}

func TestAValueThatFailsIsLeftOut(t *testing.T) {
	a, runs := play(publishedMethod(), func(r *Run) {
		if asPublished(r); r.Value == "8192" {
			r.Failure = "out of memory"
		}
	})
	expect.Equal(t, "the choice", a.Choices[1].Chosen, "4096")
	expect.Equal(t, "its runs", strings.Count(valuesOf(Tokens, runs), "8192"), 1)
}

func TestAnySweepEndsOnARepeatedValueThatTheRuleAllows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := publishedMethod()
		c.Repeats = rapid.IntRange(1, 4).Draw(t, "repeats")
		a, _ := play(c, func(r *Run) { r.Figures.RPS = rapid.Float64Range(40, 50).Draw(t, "requests/s") })
		for _, choice := range a.Choices {
			best := slices.MaxFunc(choice.Points, func(p, q Point) int { return order.Compare(p.RPS, q.RPS) })
			first := choice.Points[slices.IndexFunc(choice.Points, func(p Point) bool { return p.RPS >= 0.96*best.RPS })]
			if first.Value != choice.Chosen || first.Runs != c.Repeats {
				t.Fatalf("chose %s of %+v", choice.Chosen, choice.Points)
			}
		}
	})
}

func TestOutputsAreComparedRequestByRequest(t *testing.T) {
	outputs := map[string]string{"A1": "abcd", "A2": "abcX", "B1": "aYYd", "B2": "aYY"}
	a, _ := play(Config{Compare: [][]string{nil, {"--b"}}, Repeats: 2, Clients: 1}, func(r *Run) {
		r.Figures.RPS = 1
		for i, hash := range outputs[fmt.Sprint(r.Value, r.Repeat)] {
			r.Results = append(r.Results, Result{Index: i, Hash: string(hash)})
		}
	})
	c := a.Comparison
	expect.Equal(t, "A with B, with A, and B with B", []Agreement{c.Identical, c.Profiles[0].Identical, c.Profiles[1].Identical}, []Agreement{{3, 7}, {3, 4}, {3, 3}})
}
