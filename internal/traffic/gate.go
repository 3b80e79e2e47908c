package traffic

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync/atomic"

	"launcherd/admission"
	"launcherd/internal/fleet"
)

// A gate is a model's admission, fed with its engines' metrics. Most models have
// only the main pool, and the short one is then always empty.
type gate struct {
	main, short *admission.Gate
	limits      fleet.Limits
	endFeed     context.CancelFunc

	sample atomic.Value // the last fleet.Sample of the engine with the smallest cache
}

// SetRoutes gives each pool its workers. Nobody waits for a short worker to start, since the others can take its requests.
func (g *gate) SetRoutes(r fleet.Routes) {
	var short fleet.Routes
	r.Serving = slices.DeleteFunc(slices.Clone(r.Serving), func(route fleet.Route) bool {
		if route.Short > 0 {
			short.Serving = append(short.Serving, route)
		}
		return route.Short > 0
	})
	g.main.SetRoutes(r)
	g.short.SetRoutes(short)
}

func (g *gate) SetLimits(limits fleet.Limits) {
	g.limits = limits
	g.main.SetLimits(limits)
	g.short.SetLimits(limits)
}

func (g *gate) Observe(samples map[fleet.Attempt]fleet.Sample) {
	g.main.Observe(samples)
	g.short.Observe(samples)
	if len(samples) > 0 {
		g.sample.Store(slices.MinFunc(slices.Collect(maps.Values(samples)), func(a, b fleet.Sample) int { return cmp.Compare(a.KVTokens, b.KVTokens) }))
	}
}

func (g *gate) Sample() fleet.Sample {
	s, _ := g.sample.Load().(fleet.Sample)
	return s
}

func (g *gate) Tally() fleet.Tally { return g.main.Tally().Plus(g.short.Tally()) }

func (g *gate) SetKnobs(k fleet.Knobs) {
	g.main.SetKnobs(k)
	g.short.SetKnobs(k)
}

func (g *gate) Close() {
	g.main.Close()
	g.short.Close()
}

func (g *gate) Usage() fleet.Usage { return g.main.Usage().Plus(g.short.Usage()) }

func (g *gate) Progressed(a fleet.Attempt) bool { return g.main.Progressed(a) || g.short.Progressed(a) }

func (g *gate) Requests(a fleet.Attempt) []fleet.Request {
	return append(g.main.Requests(a), g.short.Requests(a)...)
}
