package trend

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/fleet"
)

// steady is a model that has had the same load for some seconds.
func steady(seconds float64) Reading {
	return Reading{
		Usage: fleet.Usage{Window: 64, InFlight: 60, Queued: 7, Signal: fleet.SignalFresh},
		Tally: fleet.Tally{
			Waits: fleet.Moments{N: 10 * seconds}, Refused: 2 * seconds, Generated: 900 * seconds, Read: 4000 * seconds,
			Readings: fleet.Moments{N: 4 * seconds, Sum: 0.4 * seconds},
		},
		FirstTokens: fleet.Moments{N: 4 * seconds, Sum: 2 * seconds},
	}
}

func TestAPointHasTheRatesSinceTheLast(t *testing.T) {
	stale := steady(100)
	stale.Usage.Signal = fleet.SignalStale
	for name, c := range map[string]struct {
		now  Reading
		want Point
	}{
		"steady":             {steady(102), Point{Window: 64, InFlight: 60, Queued: 7, Admitted: 10, Refused: 2, Generated: 900, Read: 4000, Streams: 8, FirstToken: 0.5, InEngine: 0.1}},
		"begun anew":         {steady(1), Point{Window: 64, InFlight: 60, Queued: 7}},
		"with no metrics":    {stale, Point{Window: 64, InFlight: 60, Queued: 7, Blind: true}},
		"idle and unscraped": {Reading{Tally: stale.Tally}, Point{}},
	} {
		if diff := cmp.Diff(c.want, between(steady(100), c.now, time.UnixMilli(0), 2*time.Second)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestAMeanWeighsFirstTokensByTheirStreams(t *testing.T) {
	got := Mean([]Point{{Queued: 9, Generated: 100, Streams: 3, FirstToken: 1}, {}, {At: 5, Queued: 1, Generated: 200, Streams: 1, FirstToken: 5}})
	if diff := cmp.Diff(Point{At: 5, Queued: 1, Generated: 100, Streams: 4, FirstToken: 2}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestTenMinutesAreKeptOfTheModelsThatRemain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		var removed atomic.Bool
		r := New(func() map[string]Reading {
			readings := map[string]Reading{"a": steady(time.Since(began).Seconds()), "b": {}}
			if removed.Load() {
				delete(readings, "b")
			}
			return readings
		})
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go r.Run(ctx)

		time.Sleep(time.Hour + Every/2)
		if all := r.After(began); len(all["a"]) != 600 || len(all["b"]) != 600 || all["a"][0].Generated != 900 {
			t.Errorf("after an hour there are %d and %d points", len(all["a"]), len(all["b"]))
		}
		removed.Store(true)
		time.Sleep(Every)
		if last := r.After(time.Now().Add(-3 * Every)); len(last) != 1 || len(last["a"]) != 3 {
			t.Errorf("the last three seconds are %+v", last)
		}
	})
}
