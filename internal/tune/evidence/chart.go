package evidence

import (
	"fmt"
	"math"
	"strings"

	"launcherd/internal/tune/sweep"
)

// The plot's edges within a chart of 340 by 210.
const left, right, top, bottom = 48.0, 330.0, 10.0, 172.0

// A chart is one figure over a stage's values, which are evenly spaced. Its coordinates are SVG's.
type chart struct {
	Title, Across string
	Grid          []mark
	Medians       []mark
	Runs          []mark
	Line          string // through the medians
	Goal          *mark
}

type mark struct {
	X, Y            float64
	Label, Tip      string
	Chosen, Missing bool
}

// A measure is a figure that is charted.
type measure struct {
	title string
	of    func(sweep.Figures) float64
	goal  float64
}

func measures(g sweep.Goal) []measure {
	return []measure{
		{"Throughput, requests/s", func(f sweep.Figures) float64 { return f.RPS }, 0},
		{"p95 time to first token, ms", func(f sweep.Figures) float64 { return f.TTFT95 }, g.TTFT},
		{"p95 time per output token, ms", func(f sweep.Figures) float64 { return f.TPOT95 }, g.TPOT},
	}
}

func (m measure) chart(s section, runs []sweep.Run) chart {
	most := m.goal
	for _, r := range runs {
		most = max(most, m.of(r.Figures))
	}
	step := gridStep(most)
	lines := max(1, math.Ceil(most/step))
	y := func(v float64) float64 { return math.Round(10*(bottom-(bottom-top)*v/(lines*step))) / 10 }

	c := chart{Title: m.title, Across: s.Across}
	for i := range int(lines) + 1 {
		c.Grid = append(c.Grid, mark{Y: y(float64(i) * step), Label: Number(float64(i) * step)})
	}
	if m.goal > 0 {
		c.Goal = &mark{Y: y(m.goal)}
	}
	var line []string
	for i, p := range s.Points {
		x := math.Round(left + (right-left)*(float64(i)+0.5)/float64(len(s.Points)))
		median := mark{X: x, Y: y(m.of(p.Figures)), Label: p.Value, Tip: p.Value + ": " + Number(m.of(p.Figures)), Chosen: p.Value == s.Chosen, Missing: !p.Measured()}
		if len(p.Value) > 8 { // the table has it whole
			median.Label = fmt.Sprintf("row %d", i+1)
		}
		if c.Medians = append(c.Medians, median); median.Missing {
			continue
		}
		line = append(line, fmt.Sprint(x, ",", median.Y))
		for _, r := range runs {
			if r.Value == p.Value {
				c.Runs = append(c.Runs, mark{X: x, Y: y(m.of(r.Figures))})
			}
		}
	}
	c.Line = strings.Join(line, " ")
	return c
}

// gridStep returns one, two or five times a power of ten, which reaches most in five steps or fewer.
func gridStep(most float64) float64 {
	if most <= 0 {
		return 1
	}
	power := math.Pow(10, math.Floor(math.Log10(most/5)))
	for _, times := range []float64{1, 2, 5} {
		if 5*times*power >= most {
			return times * power
		}
	}
	return 10 * power
}
