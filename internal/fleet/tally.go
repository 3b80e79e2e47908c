package fleet

import "math"

// Moments are enough of a series of values for its mean and its deviation.
type Moments struct{ N, Sum, Squares float64 }

// Add puts a value in the series.
func (m *Moments) Add(v float64) { m.N, m.Sum, m.Squares = m.N+1, m.Sum+v, m.Squares+v*v }

// Mean returns the mean, or zero if there are no values.
func (m Moments) Mean() float64 { return Ratio(m.Sum, m.N) }

// Std returns the standard deviation, or zero if there are no values.
func (m Moments) Std() float64 { return math.Sqrt(max(0, Ratio(m.Squares, m.N)-m.Mean()*m.Mean())) }

// Ratio returns part over whole, or zero if there is no whole.
func Ratio(part, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return part / whole
}

// A Tally adds up a model's traffic. A gate's only grows, so that of any span
// of time is the difference of two. Times are in seconds.
type Tally struct {
	Arrivals  Moments // the estimated tokens of each request's prompt
	Handovers float64 // arrivals from another tenant than the one before
	Refused   float64 // for overload

	Waits    Moments // at the gate, of each request that got a worker
	Delayed  float64 // those that had to wait at all
	Readings Moments // from there to the first token, of each stream
	Begun    float64 // requests whose first token has been judged against the goal
	Late     float64 // those for which it came too late

	// Of the requests that were answered in full.
	Prompts, Replies Moments // tokens
	Products         float64 // of the two
	Service          float64 // time with a worker
	Slow             float64 // those whose tokens came further apart than the goal
	Met              float64 // those that were neither late nor slow
	Busy             float64 // time with any request in flight, times the workers

	// From the engines' metrics. Gauges are multiplied by the time for which they stood.
	Sampled, Running, Waiting, KVUsage float64
	Read, Generated                    float64 // tokens
	Drafted, Accepted                  float64 // tokens
	Queried, Cached                    float64 // tokens of prompts
	Preemptions                        float64
}

// Plus returns the tally of both.
func (t Tally) Plus(other Tally) Tally { return t.add(1, &other) }

// Since returns what has been added since an earlier tally.
func (t Tally) Since(earlier Tally) Tally { return t.add(-1, &earlier) }

func (t Tally) add(sign float64, other *Tally) Tally {
	theirs := other.sums()
	for i, mine := range t.sums() {
		*mine += sign * *theirs[i]
	}
	return t
}

func (t *Tally) sums() []*float64 {
	sums := []*float64{
		&t.Handovers, &t.Refused, &t.Delayed, &t.Begun, &t.Late, &t.Products, &t.Service, &t.Slow, &t.Met, &t.Busy,
		&t.Sampled, &t.Running, &t.Waiting, &t.KVUsage, &t.Read, &t.Generated, &t.Drafted, &t.Accepted, &t.Queried, &t.Cached, &t.Preemptions,
	}
	for _, m := range []*Moments{&t.Arrivals, &t.Waits, &t.Readings, &t.Prompts, &t.Replies} {
		sums = append(sums, &m.N, &m.Sum, &m.Squares)
	}
	return sums
}
