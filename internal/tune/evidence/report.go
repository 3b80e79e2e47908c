package evidence

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strconv"
	"strings"

	"launcherd/internal/tune/sweep"
)

//go:embed report.html
var page string

// A section is one stage's charts and table.
type section struct {
	Title, Note, Across string
	Points              []sweep.Point
	Chosen              string
	Charts              []chart

	stage string
	goal  sweep.Goal
}

func writeReport(w io.Writer, c sweep.Config, runs []sweep.Run, a sweep.Analysis) error {
	t, err := template.New(Report).Funcs(template.FuncMap{"number": Number, "remark": Remark, "words": words}).Parse(page)
	if err != nil {
		return err
	}
	all := sections(c, a)
	for i, s := range all {
		own := slices.DeleteFunc(slices.Clone(runs), func(r sweep.Run) bool { return r.Stage != s.stage || r.Failure != "" })
		for _, m := range measures(s.goal) {
			if len(s.Points) > 1 {
				all[i].Charts = append(all[i].Charts, m.chart(s, own))
			}
		}
	}
	return t.Execute(w, map[string]any{"Config": c, "Analysis": a, "Runs": runs, "Findings": Findings(c, a), "Sections": all, "Tolerance": 100 * sweep.Tolerance})
}

func words(flags []string) string {
	if len(flags) == 0 {
		return "the model's own settings"
	}
	return strings.Join(flags, " ")
}

func sections(c sweep.Config, a sweep.Analysis) (all []section) {
	if len(a.Curve) > 0 {
		all = append(all, section{
			Title: "Capacity curve", Note: fmt.Sprintf("A closed loop on an engine with %d slots.", slices.Max(c.Curve)),
			Across: "clients", Points: a.Curve, Chosen: strconv.Itoa(a.Knee), stage: sweep.StageCurve, goal: sweep.Goal{TPOT: c.Goal.TPOT},
		})
	}
	loop := fmt.Sprintf("A closed loop of %d clients.", a.Clients)
	for _, choice := range a.Choices {
		all = append(all, section{Title: choice.Flag, Note: loop, Across: choice.Flag, Points: choice.Points, Chosen: choice.Chosen, stage: choice.Flag, goal: c.ClosedLoopGoal()})
	}
	if a.Comparison != nil {
		first, second := a.Comparison.Profiles[0], a.Comparison.Profiles[1]
		all = append(all, section{
			Title: "Comparison", Note: fmt.Sprintf("%s A has %s, and B has %s.", loop, words(first.Flags), words(second.Flags)),
			Across: "profile", Points: []sweep.Point{first.Point, second.Point}, stage: sweep.StageCompare,
		})
	}
	if a.Check != nil {
		all = append(all, section{
			Title: "Open loop", Note: "Requests arrive whether or not the chosen settings keep up.",
			Across: "arrivals/s", Points: []sweep.Point{*a.Check}, stage: sweep.StageCheck,
		})
	}
	return all
}
