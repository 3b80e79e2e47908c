package sweep

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// An Analysis is what a sweep's runs show so far.
type Analysis struct {
	Curve   []Point  `json:"curve,omitempty"`
	Knee    int      `json:"knee_clients,omitempty"` // after which the curve is flat or misses the goal; zero if neither
	Clients int      `json:"matched_clients,omitempty"`
	Choices []Choice `json:"choices,omitempty"`
	Flags   []string `json:"flags,omitempty"` // the chosen settings, once all are

	Comparison *Comparison `json:"comparison,omitempty"`
	Check      *Point      `json:"open_loop,omitempty"`
	Failure    string      `json:"failure,omitempty"` // why the sweep gives nothing to apply

	Next *Step `json:"next,omitempty"`      // nil once the sweep has ended
	Left int   `json:"runs_left,omitempty"` // an estimate
}

// Analyse takes a sweep as far as its runs go.
func Analyse(c Config, runs []Run) Analysis {
	a := analyst{Config: c, runs: runs}
	a.Analysis.Clients = c.Clients
	if c.Compare != nil {
		a.compare(c.Compare[0], c.Compare[1])
	} else {
		_ = a.curve() && a.axes() && a.compare(nil, a.Flags) && a.check()
	}
	if a.Next != nil {
		a.Left = a.estimate()
	}
	return a.Analysis
}

// An analyst has a method for each stage, which reports whether the next can follow.
type analyst struct {
	Config
	Analysis
	runs []Run
}

func (a *analyst) runsOf(stage, value string) []Run {
	return slices.DeleteFunc(slices.Clone(a.runs), func(r Run) bool { return r.Stage != stage || r.Value != value })
}

// need returns the runs of a step's value, and reports whether there are as many
// as its Repeat. If not, the step is next. These are runs that a sweep cannot do without.
func (a *analyst) need(s Step) ([]Run, bool) {
	runs := a.runsOf(s.Stage, s.Value)
	if failure := pointOf(s.Value, runs).Failure; failure != "" {
		a.Failure = fmt.Sprintf("%v: %s", s, failure)
	} else if len(runs) < s.Repeat {
		a.Next = &s
	}
	return runs, a.Failure == "" && a.Next == nil
}

// curve adds clients until the throughput stops rising or tokens come too slowly, on an engine with a slot for each.
func (a *analyst) curve() bool {
	for _, clients := range a.Config.Curve {
		s := Step{Stage: StageCurve, Value: strconv.Itoa(clients), Repeat: 1, Clients: clients}
		s.Flags = []string{Sequences, strconv.Itoa(slices.Max(a.Config.Curve))}
		runs, ok := a.need(s)
		if !ok {
			if a.Failure != "" {
				a.Failure += fmt.Sprintf(" (the engine had %s, the last number of --curve)", strings.Join(s.Flags, " "))
			}
			return false
		}
		p := pointOf(s.Value, runs)
		p.MissesGoal = !Goal{TPOT: a.Goal.TPOT}.Met(p.Figures)
		a.Analysis.Curve = append(a.Analysis.Curve, p)
		if a.Knee = kneeOf(a.Config.Curve, a.Analysis.Curve); a.Knee > 0 {
			break
		}
	}
	return true
}

// axes sweeps one flag after another, each with the choices before it.
func (a *analyst) axes() bool {
	var flags []string
	for _, axis := range a.Axes {
		if axis.Flag == Sequences {
			if axis.Values == nil {
				axis.Values = around(cmp.Or(a.Knee, slices.Max(a.Config.Curve)))
			}
			most, _ := strconv.Atoi(axis.Values[len(axis.Values)-1])
			a.Analysis.Clients = cmp.Or(a.Analysis.Clients, most)
		}
		if !a.axis(axis, flags) {
			return false
		}
		flags = append(flags, axis.Words(a.Choices[len(a.Choices)-1].Chosen)...)
	}
	a.Flags = flags
	return true
}

// axis runs each value once. It then repeats the chosen one, its neighbours and
// the best in turns, and follows the choice if the repeats move it.
func (a *analyst) axis(axis Axis, flags []string) bool {
	c := Choice{Flag: axis.Flag}
	for _, value := range axis.Values {
		c.Points = append(c.Points, pointOf(value, a.runsOf(axis.Flag, value)))
	}
	goal := a.ClosedLoopGoal()
	chosen, best := c.choose(goal)
	a.Choices = append(a.Choices, c)

	var next *Point
	for i := range c.Points {
		p := &c.Points[i]
		contends := chosen >= 0 && (i == best || i >= chosen-1 && i <= chosen+1)
		if due := p.Runs == 0 || contends && p.Measured() && p.Runs < a.Repeats; due && (next == nil || p.Runs < next.Runs) {
			next = p
		}
	}
	switch {
	case next != nil:
		a.Next = &Step{Stage: axis.Flag, Value: next.Value, Repeat: next.Runs + 1, Flags: slices.Concat(flags, axis.Words(next.Value)), Clients: a.Analysis.Clients}
	case chosen >= 0:
		return true
	case slices.ContainsFunc(c.Points, Point.Measured):
		a.Failure = fmt.Sprintf("no value of %s meets a %v with %d clients: try other values, fewer --clients or a looser goal", axis.Flag, goal, a.Analysis.Clients)
	default:
		a.Failure = fmt.Sprintf("every value of %s failed, as did %s: %s", axis.Flag, c.Points[0].Value, c.Points[0].Failure)
	}
	return false
}

// compare runs the profiles in the order A B B A A B, so that a drift favours neither.
func (a *analyst) compare(first, second []string) bool {
	sides := []Step{{Value: A, Flags: first}, {Value: B, Flags: second}}
	for pair := 1; pair <= a.Repeats; pair++ {
		for _, s := range sides {
			s.Stage, s.Repeat, s.Clients = StageCompare, pair, a.Analysis.Clients
			if _, ok := a.need(s); !ok {
				return false
			}
		}
		slices.Reverse(sides)
	}
	a.Comparison = compare(a.runsOf(StageCompare, A), a.runsOf(StageCompare, B))
	return true
}

// check tries the choice on requests that arrive whether or not it keeps up.
func (a *analyst) check() bool {
	if a.Rate == 0 {
		return true
	}
	s := Step{Stage: StageCheck, Value: fmt.Sprint(a.Rate), Repeat: 1, Flags: a.Flags, Rate: a.Rate}
	runs, ok := a.need(s)
	if !ok {
		return false
	}
	a.Check = new(pointOf(s.Value, runs))
	if a.Check.MissesGoal = !a.Goal.Met(a.Check.Figures); a.Check.MissesGoal {
		a.Failure = fmt.Sprintf("at %g requests/s the chosen settings miss a %v: lower --rate, which is for one worker, or loosen the goal", a.Rate, a.Goal)
	}
	return a.Failure == ""
}

// estimate counts the runs that are left, if the curve goes to its end and no choice moves.
func (a *analyst) estimate() (left int) {
	reached := false
	stage := func(name string, runs int) {
		if name == a.Next.Stage {
			reached = true
			left = max(1, runs-len(slices.DeleteFunc(slices.Clone(a.runs), func(r Run) bool { return r.Stage != name })))
		} else if reached {
			left += runs
		}
	}
	stage(StageCurve, len(a.Config.Curve))
	for _, axis := range a.Axes {
		values := cmp.Or(len(axis.Values), 5)
		stage(axis.Flag, values+min(values, 3)*(a.Repeats-1))
	}
	if stage(StageCompare, 2*a.Repeats); a.Rate > 0 {
		stage(StageCheck, 1)
	}
	return left
}
