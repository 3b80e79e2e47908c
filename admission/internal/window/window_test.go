package window_test

import (
	"slices"
	"testing"
	"time"

	"launcherd/admission/internal/window"
	"launcherd/internal/fleet"
)

const tick = 250 * time.Millisecond

// A bench feeds a window with a threshold of 8, which is kept full.
type bench struct {
	*window.Window
	now     time.Time
	limited bool
	excess  int // requests open beyond the window
}

func newBench(workers, slots, ceiling int) *bench {
	b := &bench{Window: window.New(fleet.Limits{MaxWaiting: 8, MaxConcurrency: ceiling}), now: time.Unix(1e9, 0), limited: true}
	b.resize(workers, slots)
	return b
}

func (b *bench) resize(workers, slots int) int {
	b.Resize(b.now, window.Size{Workers: workers, Slots: slots})
	return b.Limit(b.now)
}

// rounds observes the same samples n times, and returns the limit after each.
func (b *bench) rounds(n int, samples ...fleet.Sample) (limits []int) {
	for range n {
		b.now = b.now.Add(tick)
		b.Observe(b.now, window.Round{Samples: samples, Open: b.Limit(b.now) + b.excess, Limited: b.limited})
		limits = append(limits, b.Limit(b.now))
	}
	return limits
}

func gauges(running, waiting int) fleet.Sample {
	return fleet.Sample{Running: running, Waiting: waiting}
}

func expect(t *testing.T, got []int, want ...int) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestStartAndCeilingFollowFromTheSlots(t *testing.T) {
	for _, c := range []struct{ workers, slots, setting, start, ceiling int }{
		{2, 256, 0, 272, 1024},
		{2, 0, 0, 32, 8192},
		{2, 256, 2000, 272, 2000},
		{2, 256, 10, 10, 10},
		{0, 0, 10, 0, 0},
	} {
		b := newBench(c.workers, c.slots, c.setting)
		expect(t, b.rounds(8)[6:], c.start, c.ceiling) // with no sample ever, it opens after 2 s
	}
}

func TestStandingQueueCutsATenthEachSecondDownToWhatRuns(t *testing.T) {
	b := newBench(1, 92, 0)
	expect(t, b.rounds(17, gauges(70, 9)), 100, 100, 100, 100, 90, 90, 90, 90, 81, 81, 81, 81, 78, 78, 78, 78, 78)
}

func TestCutStartsFromWhatIsOpen(t *testing.T) {
	b := newBench(1, 92, 0)
	b.excess = -50
	expect(t, b.rounds(5, gauges(10, 40))[4:], 45)
}

func TestNoCutUntilTheLastHasTakenEffect(t *testing.T) {
	b := newBench(1, 92, 0)
	b.excess = 1
	expect(t, b.rounds(20, gauges(10, 90))[19:], 100)
}

func TestSpikesAreNotOverload(t *testing.T) {
	b := newBench(1, 92, 0)
	for range 5 {
		b.rounds(4, gauges(10, 57))
		expect(t, b.rounds(1, gauges(10, 8)), 100)
	}
}

func TestReadingsFromBeforeAGapDoNotMakeAStandingQueue(t *testing.T) {
	b := newBench(1, 92, 0)
	b.rounds(1, gauges(10, 57))
	b.now = b.now.Add(5 * time.Second)
	expect(t, b.rounds(5, gauges(10, 57)), 100, 100, 100, 100, 90)
}

func TestOneHungWorkerDoesNotCut(t *testing.T) {
	b := newBench(2, 184, 0)
	expect(t, b.rounds(20, gauges(0, 100), gauges(92, 8))[19:], 200)
}

func TestSilentWorkersAreTakenToBeLikeTheRest(t *testing.T) {
	b := newBench(2, 184, 0)
	expect(t, b.rounds(40, gauges(70, 30))[39:], 2*(70+8))
}

func TestGrowthIsAdditiveAndNeedsDemandAndAShortQueue(t *testing.T) {
	b := newBench(1, 92, 0)
	expect(t, b.rounds(2, gauges(92, 4)), 102, 104)
	expect(t, b.rounds(1, gauges(92, 9)), 104)
	expect(t, b.rounds(5, gauges(92, 5)), 106, 108, 110, 110, 110)
	b.limited = false
	expect(t, b.rounds(2, gauges(92, 0)), 110, 110)
}

func TestGrowthIsFastAfterTwoSecondsWithNoQueue(t *testing.T) {
	b := newBench(1, 0, 0)
	b.rounds(1, gauges(16, 1))
	expect(t, b.rounds(11, gauges(100, 0)), 20, 22, 24, 26, 28, 30, 32, 34, 68, 136, 158)
}

func TestStaleMetricsNeverCutAndAddOnePerWorkerEachSecond(t *testing.T) {
	b := newBench(4, 368, 0)
	b.rounds(4, gauges(10, 90))
	expect(t, b.rounds(11)[7:], 400, 401, 402, 403)
	b.limited = false
	expect(t, b.rounds(2), 403, 403)
	if b.Signal() != fleet.SignalStale {
		t.Errorf("signal is %s", b.Signal())
	}
}

func TestLateFirstSampleBringsTheWindowBackToWhatRuns(t *testing.T) {
	b := newBench(1, 0, 0)
	expect(t, b.rounds(20)[19:], 8192)
	expect(t, b.rounds(1, gauges(256, 3000)), 264)
}

func TestWindowScalesWithThePool(t *testing.T) {
	b := newBench(1, 92, 0)
	b.rounds(60, gauges(42, 50))
	expect(t, []int{b.resize(1, 92), b.resize(3, 276), b.resize(2, 0), b.resize(0, 0), b.resize(1, 92)}, 50, 150, 100, 0, 100)

	b = newBench(2, 256, 64)
	expect(t, []int{b.resize(1, 128), b.resize(4, 512)}, 64, 64)
}
