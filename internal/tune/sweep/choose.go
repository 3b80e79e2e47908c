package sweep

import (
	"math"
	"slices"
	"strconv"
)

const (
	// Tolerance is how much of the best throughput a more modest setting may give up.
	Tolerance = 0.04

	// flat is the elasticity below which the capacity curve has passed its knee:
	// twice the clients then bring less than 15% more throughput.
	flat = 0.2
)

// A Point is one value of a stage, with the medians of its runs.
type Point struct {
	Value string `json:"value"`
	Runs  int    `json:"runs"`
	Figures
	Lowest  float64 `json:"lowest_requests_per_s"`
	Highest float64 `json:"highest_requests_per_s"`
	Failure string  `json:"failure,omitempty"` // of any run, which rules the value out

	MissesGoal  bool `json:"misses_goal,omitempty"`
	WithinNoise bool `json:"within_noise,omitempty"` // of the chosen point's throughput
}

func pointOf(value string, runs []Run) Point {
	p := Point{Value: value, Runs: len(runs)}
	var figures []Figures
	var rates []float64
	for _, r := range runs {
		if r.Failure != "" {
			return Point{Value: value, Runs: len(runs), Failure: r.Failure}
		}
		figures, rates = append(figures, r.Figures), append(rates, r.Figures.RPS)
	}
	if len(runs) > 0 {
		p.Figures, p.Lowest, p.Highest = medianOf(figures), slices.Min(rates), slices.Max(rates)
	}
	return p
}

// Measured reports whether the point has figures.
func (p Point) Measured() bool { return p.Runs > 0 && p.Failure == "" }

// A Choice is what the runs along one axis show.
type Choice struct {
	Flag   string  `json:"flag"`
	Points []Point `json:"points"`
	Best   string  `json:"best,omitempty"`   // the highest throughput that meets the goal
	Chosen string  `json:"chosen,omitempty"` // empty if no value meets it
	Noise  float64 `json:"noise_share"`      // the widest spread among the repeats of one value
}

// choose takes the first point within Tolerance of the best that meets the goal.
// It returns the positions of both, which are -1 if there is none. Noise is only remarked on.
func (c *Choice) choose(goal Goal) (chosen, best int) {
	best = -1
	for i := range c.Points {
		p := &c.Points[i]
		if !p.Measured() {
			continue
		}
		c.Noise = max(c.Noise, (p.Highest-p.Lowest)/p.RPS)
		if p.MissesGoal = !goal.Met(p.Figures); !p.MissesGoal && (best < 0 || p.RPS > c.Points[best].RPS) {
			best = i
		}
	}
	if best < 0 {
		return -1, -1
	}
	chosen = slices.IndexFunc(c.Points, func(p Point) bool {
		return p.Measured() && !p.MissesGoal && p.RPS >= (1-Tolerance)*c.Points[best].RPS
	})
	c.Chosen, c.Best = c.Points[chosen].Value, c.Points[best].Value
	for i := range c.Points {
		p := &c.Points[i]
		p.WithinNoise = i != chosen && p.Measured() && c.Noise > 0 && math.Abs(p.RPS/c.Points[chosen].RPS-1) <= c.Noise
	}
	return chosen, best
}

// kneeOf returns the first number of clients after which the curve is flat or misses the goal, or zero.
func kneeOf(clients []int, curve []Point) int {
	for i := 1; i < len(curve); i++ {
		if curve[i].MissesGoal || math.Log(curve[i].RPS/curve[i-1].RPS) < flat*math.Log(float64(clients[i])/float64(clients[i-1])) {
			return clients[i-1]
		}
	}
	return 0
}

// around returns the numbers of sequences to try, from half of the knee to half as many again.
func around(knee int) (values []string) {
	for quarters := 2; quarters <= 6; quarters++ {
		values = append(values, strconv.Itoa(max(1, knee*quarters/4)))
	}
	return slices.Compact(values)
}
