package traffic

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"launcherd/admission"
	"launcherd/internal/fleet"
)

func TestAModelsUsageIsThatOfItsPoolsTogether(t *testing.T) {
	for _, limits := range []fleet.Limits{{}, {MaxConcurrency: 7}, {Detector: fleet.Concurrency}, {Detector: fleet.Utilization}} {
		g := &gate{main: admission.New(limits), short: admission.New(limits)}
		long := fleet.Route{Attempt: fleet.Attempt{Number: 1}}
		short := fleet.Route{Attempt: fleet.Attempt{Number: 2}, Short: 100}
		admit := func(pool *admission.Gate, priority int) {
			if _, err := pool.Admit(t.Context(), fleet.Request{Priority: priority}); err != nil {
				t.Fatal(err)
			}
		}

		g.SetRoutes(fleet.Routes{Serving: []fleet.Route{long}})
		g.Observe(map[fleet.Attempt]fleet.Sample{long.Attempt: {}})
		admit(g.main, 0)
		want := g.main.Usage()
		if diff := cmp.Diff(want, g.Usage()); diff != "" {
			t.Errorf("%+v, with one pool (-want +got):\n%s", limits, diff)
		}

		g.SetRoutes(fleet.Routes{Serving: []fleet.Route{long, short}})
		admit(g.short, 0)
		admit(g.short, 5)
		want = fleet.Usage{
			Window: want.Window + g.short.Usage().Window, InFlight: 3, Signal: fleet.SignalMissing,
			Workers: map[fleet.Attempt]int{long.Attempt: 1, short.Attempt: 2},
			Bands:   []fleet.Band{{Priority: 5, InFlight: 1}, {InFlight: 2}},
		}
		if diff := cmp.Diff(want, g.Usage(), cmpopts.IgnoreFields(want, "LastUsed", "Reserve")); diff != "" {
			t.Errorf("%+v, with two (-want +got):\n%s", limits, diff)
		}
	}
}
