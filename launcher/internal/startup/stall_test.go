package startup

import (
	"testing"
	"time"

	"launcherd/internal/proctree"
)

func TestAStartIsGivenUpOnOnlyForLackOfProgress(t *testing.T) {
	const never = 0
	for name, c := range map[string]struct {
		output int64 // each per second
		work   proctree.Work
		want   time.Duration
	}{
		"doing nothing":            {want: 2 * time.Minute},
		"polling":                  {work: proctree.Work{CPU: 10 * time.Millisecond, Bytes: 100}, want: 2 * time.Minute},
		"spinning in a deadlock":   {work: proctree.Work{CPU: 8 * time.Second}, want: 20 * time.Minute},
		"drawing a bar":            {output: 1, want: never},
		"downloading without one":  {work: proctree.Work{Bytes: 50 << 10}, want: never},
		"compiling files, quietly": {work: proctree.Work{CPU: time.Second, Bytes: 2 << 10}, want: never},
	} {
		start := time.Unix(0, 0)
		watch := newStallWatch(start, 2*time.Minute)
		var got time.Duration
		for s := int64(1); s < 3*3600 && got == 0; s++ {
			work := proctree.Work{CPU: time.Duration(s) * c.work.CPU, Bytes: uint64(s) * c.work.Bytes}
			got = watch.observe(start.Add(time.Duration(s)*time.Second), s*c.output, work)
		}
		if got != c.want {
			t.Errorf("%s: given up on after %s, want %s", name, got, c.want)
		}
	}
}

func TestFreeingMemoryIsNotProgress(t *testing.T) {
	start := time.Unix(0, 0)
	watch := newStallWatch(start, time.Minute)
	watch.observe(start, 0, proctree.Work{Bytes: 8 << 30, CPU: time.Hour})
	if got := watch.observe(start.Add(time.Minute), 0, proctree.Work{Bytes: 1 << 30}); got != time.Minute {
		t.Errorf("got %s", got)
	}
}
