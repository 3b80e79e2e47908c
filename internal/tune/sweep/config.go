// Package sweep finds engine settings by measuring them.
//
// [Analyse] is the whole method, as a pure function: given the runs so far, it
// says what they show and which run comes next. [Sweep.Run] carries those runs
// out on a [Bench], so resuming is the same as going on.
package sweep

import (
	"fmt"
	"strings"
	"time"

	"launcherd/internal/tune/workload"
)

// The flags that every sweep varies.
const (
	Sequences = "--max-num-seqs"
	Tokens    = "--max-num-batched-tokens"
)

// A Config is all that decides a sweep's runs.
type Config struct {
	Model    string `json:"model"`
	Source   string `json:"source"`
	Settings string `json:"settings_sha256"` // of those that the model had when the sweep began

	Workload    workload.Spec `json:"workload"`
	SharedCache bool          `json:"shared_cache"` // the requests of a run may use each other's prefixes

	Curve   []int      `json:"curve_clients,omitempty"` // in rising order
	Clients int        `json:"clients,omitempty"`       // of the matched runs; zero for the most sequences tried
	Axes    []Axis     `json:"axes,omitempty"`
	Compare [][]string `json:"compare,omitempty"` // the flags of two profiles, in place of a curve and axes
	Repeats int        `json:"repeats"`

	Warmup   Seconds `json:"warmup_s"`   // after each start
	Trim     Seconds `json:"trim_s"`     // the start of each run, which is not measured
	Duration Seconds `json:"duration_s"` // the rest

	Goal Goal    `json:"goal,omitzero"`
	Rate float64 `json:"open_loop_rps,omitempty"`
}

// ClosedLoopGoal returns the goal that a setting has to meet to be chosen. In a closed loop the wait
// for a first token comes from the number of clients, so an open loop, if there is one, judges that.
func (c Config) ClosedLoopGoal() Goal {
	if c.Rate > 0 {
		return Goal{TPOT: c.Goal.TPOT}
	}
	return c.Goal
}

// Seconds is a time as the evidence gives it.
type Seconds float64

// Duration converts it.
func (s Seconds) Duration() time.Duration { return time.Duration(float64(s) * float64(time.Second)) }

// An Axis is a flag and the values to try, from the most modest up.
type Axis struct {
	Flag   string   `json:"flag"`
	Values []string `json:"values,omitempty"` // for Sequences, none stands for some around the knee
}

// Words spells one of the axis's values. The value of a switch is on or off.
func (a Axis) Words(value string) []string {
	switch {
	case value == "on":
		return []string{a.Flag}
	case value == "off" && a.Flag != "--speculative-config":
		return []string{"--no-" + strings.TrimPrefix(a.Flag, "--")}
	}
	return []string{a.Flag, value}
}

// A Goal bounds latencies at the 95th percentile. Zero is no bound.
type Goal struct {
	TTFT float64 `json:"ttft_p95_ms,omitempty"`
	TPOT float64 `json:"tpot_p95_ms,omitempty"`
}

// Met reports whether figures are within the goal.
func (g Goal) Met(f Figures) bool {
	return (g.TTFT == 0 || f.TTFT95 <= g.TTFT) && (g.TPOT == 0 || f.TPOT95 <= g.TPOT)
}

func (g Goal) String() string {
	var bounds []string
	if g.TTFT > 0 {
		bounds = append(bounds, fmt.Sprintf("p95 TTFT of %g ms", g.TTFT))
	}
	if g.TPOT > 0 {
		bounds = append(bounds, fmt.Sprintf("p95 TPOT of %g ms", g.TPOT))
	}
	return strings.Join(bounds, " and ")
}

// The stages that are not an axis, whose stage is its flag.
const (
	StageCurve   = "curve"
	StageCompare = "compare"
	StageCheck   = "open-loop"
)

// A Step is a run that is yet to be made.
type Step struct {
	Stage   string   `json:"stage"`
	Value   string   `json:"value"` // what tells it from the other steps of its stage
	Repeat  int      `json:"repeat"`
	Flags   []string `json:"flags"` // over the model's own
	Clients int      `json:"clients,omitempty"`
	Rate    float64  `json:"open_loop_rps,omitempty"`
}

func (s Step) String() string {
	switch s.Stage {
	case StageCurve:
		return "capacity at " + s.Value + " clients"
	case StageCompare:
		return fmt.Sprintf("profile %s, pair %d", s.Value, s.Repeat)
	case StageCheck:
		return "open loop at " + s.Value + " requests/s"
	}
	return fmt.Sprintf("%s %s, run %d", s.Stage, s.Value, s.Repeat)
}
