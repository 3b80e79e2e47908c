// Package trend keeps the last minutes of each model's load, for the status page
// and `launcherctl status --watch`. It reads sums that are kept anyway, so a
// request does nothing for it.
package trend

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"launcherd/internal/fleet"
)

const (
	// Every is how far apart the points are.
	Every = time.Second

	kept = int(10 * time.Minute / Every)
)

// A Reading is a model's gauges and running sums at one moment.
type Reading struct {
	Usage       fleet.Usage
	Tally       fleet.Tally
	FirstTokens fleet.Moments // seconds from a stream's arrival
}

// A Point is a model's load at one moment, with its rates since the point before.
type Point struct {
	At       int64 `json:"at"` // Unix time in milliseconds
	Window   int   `json:"window,omitempty"`
	InFlight int   `json:"in_flight,omitempty"`
	Queued   int   `json:"queued,omitempty"`

	// Requests a second.
	Admitted float64 `json:"admitted,omitempty"`
	Refused  float64 `json:"refused,omitempty"`

	// Tokens a second, as the engines count them.
	Generated float64 `json:"generated,omitempty"`
	Read      float64 `json:"read,omitempty"`
	Blind     bool    `json:"blind,omitempty"` // they have work and give no metrics, so those two are not known

	// The streams that got their first token, and their mean seconds to it.
	Streams    int     `json:"streams,omitempty"`
	FirstToken float64 `json:"first_token,omitempty"`
	InEngine   float64 `json:"in_engine,omitempty"` // the part of that after the queue
}

// between returns the point at now, of a model that was read elapsed ago.
func between(before, r Reading, now time.Time, elapsed time.Duration) Point {
	added := r.Tally.Since(before.Tally)
	streams := max(0, r.FirstTokens.N-before.FirstTokens.N)
	perSecond := func(n float64) float64 { return quotient(n, elapsed.Seconds()) }
	return Point{
		At: now.UnixMilli(), Window: r.Usage.Window, InFlight: r.Usage.InFlight, Queued: r.Usage.Queued,
		Admitted: perSecond(added.Waits.N), Refused: perSecond(added.Refused),
		Generated: perSecond(added.Generated), Read: perSecond(added.Read),
		Blind:   r.Usage.InFlight > 0 && r.Usage.Signal != fleet.SignalFresh && added.Generated+added.Read <= 0,
		Streams: int(streams), FirstToken: quotient(r.FirstTokens.Sum-before.FirstTokens.Sum, streams),
		InEngine: quotient(added.Readings.Sum, added.Readings.N),
	}
}

// quotient is short in JSON, and is zero where a sum has begun anew with its model.
func quotient(part, whole float64) float64 {
	return math.Round(max(0, fleet.Ratio(part, whole))*1e4) / 1e4
}

// Mean returns the last of some points, with the rates and times of them all.
func Mean(points []Point) (mean Point) {
	var streams, firstToken, inEngine, admitted, refused, generated, read float64
	for _, p := range points {
		mean = p
		admitted, refused, generated, read = admitted+p.Admitted, refused+p.Refused, generated+p.Generated, read+p.Read
		n := float64(p.Streams)
		streams, firstToken, inEngine = streams+n, firstToken+n*p.FirstToken, inEngine+n*p.InEngine
	}
	n := float64(len(points))
	mean.Admitted, mean.Refused, mean.Generated, mean.Read = quotient(admitted, n), quotient(refused, n), quotient(generated, n), quotient(read, n)
	mean.Streams, mean.FirstToken, mean.InEngine = int(streams), quotient(firstToken, streams), quotient(inEngine, streams)
	return mean
}

// A Recorder holds ten minutes of points for each model. It is safe for concurrent use.
type Recorder struct {
	read func() map[string]Reading

	mu     sync.Mutex
	points map[string][]Point
}

// New returns a recorder of the models that read tells of, by name.
func New(read func() map[string]Reading) *Recorder { return &Recorder{read: read} }

// Run records until ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	before, then := r.read(), time.Now()
	for tick := time.Tick(Every); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			readings, now := r.read(), time.Now()
			r.add(before, readings, now, now.Sub(then))
			before, then = readings, now
		}
	}
}

// add also forgets the models that have gone.
func (r *Recorder) add(before, readings map[string]Reading, now time.Time, elapsed time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	points := make(map[string][]Point, len(readings))
	for model, reading := range readings {
		if earlier, ok := before[model]; ok {
			had := r.points[model]
			points[model] = append(had[max(0, len(had)+1-kept):], between(earlier, reading, now, elapsed))
		}
	}
	r.points = points
}

// After returns each model's points that are later than a time, oldest first.
func (r *Recorder) After(t time.Time) map[string][]Point {
	r.mu.Lock()
	defer r.mu.Unlock()
	later := make(map[string][]Point, len(r.points))
	for model, points := range r.points {
		if i := slices.IndexFunc(points, func(p Point) bool { return p.At > t.UnixMilli() }); i >= 0 {
			later[model] = slices.Clone(points[i:])
		}
	}
	return later
}
