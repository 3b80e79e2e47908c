package evidence

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"launcherd/internal/tune/sweep"
)

// Findings words an analysis, in a sentence or two for each stage that has ended.
func Findings(c sweep.Config, a sweep.Analysis) (lines []string) {
	switch {
	case a.Knee > 0 && a.Curve[len(a.Curve)-1].MissesGoal:
		lines = append(lines, fmt.Sprintf("Beyond %d clients, the capacity curve misses the goal.", a.Knee))
	case a.Knee > 0:
		lines = append(lines, fmt.Sprintf("The capacity curve flattens at %d clients.", a.Knee))
	case len(a.Curve) > 0 && len(a.Curve) == len(c.Curve):
		lines = append(lines, fmt.Sprintf("The capacity curve had not flattened by %d clients, the most that --curve names.", slices.Max(c.Curve)))
	}
	for _, choice := range a.Choices {
		if choice.Chosen != "" && (a.Next == nil || a.Next.Stage != choice.Flag) {
			lines = append(lines, ofChoice(choice))
		}
	}
	if a.Comparison != nil {
		lines = append(lines, ofComparison(c, *a.Comparison)...)
	}
	if p := a.Check; p != nil {
		verdict := "meets"
		if p.MissesGoal {
			verdict = "misses"
		}
		lines = append(lines, fmt.Sprintf("In an open loop at %g requests/s, p95 TTFT is %s ms and p95 TPOT %s ms, which %s the goal.", c.Rate, Number(p.TTFT95), Number(p.TPOT95), verdict))
	}
	return lines
}

func ofChoice(c sweep.Choice) string {
	at := func(value string) sweep.Point {
		return c.Points[slices.IndexFunc(c.Points, func(p sweep.Point) bool { return p.Value == value })]
	}
	chosen, best := at(c.Chosen), at(c.Best)
	text := fmt.Sprintf("%s %s gives %s requests/s", c.Flag, c.Chosen, Number(chosen.RPS))
	if chosen.RPS > 0.9995*best.RPS { // as it would be rounded
		text += ", the most"
	} else {
		text += fmt.Sprintf(", %.1f%% less than %s, which gives the most", 100*(1-chosen.RPS/best.RPS), c.Best)
	}
	var alike []string
	for _, p := range c.Points {
		if p.WithinNoise {
			alike = append(alike, p.Value)
		}
	}
	if slices.ContainsFunc(c.Points, func(p sweep.Point) bool { return p.MissesGoal }) {
		text += " of the values that meet the goal"
	}
	if len(alike) > 0 {
		text += fmt.Sprintf(". Its difference from %s is within the noise, since repeats differ by up to %.1f%%", strings.Join(alike, " and "), 100*c.Noise)
	}
	return text + "."
}

func ofComparison(config sweep.Config, c sweep.Comparison) []string {
	a, b := "A", "B"
	if config.Compare == nil {
		a, b = "the model's own settings", "the choice"
	}
	noise := ""
	if c.WithinNoise {
		noise = " (within the noise)"
	}
	return []string{
		fmt.Sprintf("Against %s, %s changes throughput by %s%s, p95 TTFT by %s and p95 TPOT by %s, as paired medians.",
			a, b, change(c.Throughput), noise, change(c.TTFT), change(c.TPOT)),
		fmt.Sprintf("Identical outputs: %s between the two, %s between runs of %s, and %s between runs of %s.",
			agreement(c.Identical), agreement(c.Profiles[0].Identical), a, agreement(c.Profiles[1].Identical), b),
	}
}

func change(share float64) string {
	tenths := int(math.Round(1000 * share)) // an int has no -0
	return fmt.Sprintf("%+.1f%%", float64(tenths)/10)
}

func agreement(a sweep.Agreement) string {
	if a.Of == 0 {
		return "not measured"
	}
	return fmt.Sprintf("%.1f%% of %d", float64(1000*a.Same/a.Of)/10, a.Of) // rounded down, so that 100% means all
}

// Number gives a measurement to three digits, or to the unit if it has more.
func Number(v float64) string {
	if v >= 100 {
		return fmt.Sprintf("%.0f", v)
	}
	return fmt.Sprintf("%.3g", v)
}

// Remark says what sets a point apart.
func Remark(p sweep.Point, chosen string) string {
	switch {
	case p.Failure != "":
		return "failed: " + p.Failure
	case p.Runs == 0:
		return "not run"
	case p.Value == chosen:
		return "chosen"
	case p.MissesGoal:
		return "misses the goal"
	case p.WithinNoise:
		return "within the noise"
	}
	return ""
}
