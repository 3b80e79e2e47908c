package monitor

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestAHangNeedsWorkAQuestionAndTheWholeLimitInSilence(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := time.Duration(rapid.IntRange(1, 3000).Draw(t, "limit")) * time.Millisecond
		var (
			s           silence
			cpu, silent time.Duration
			owes, asked bool
		)
		for range 200 {
			cpu = max(0, cpu+rapid.SampledFrom([]time.Duration{0, 0, time.Second, -time.Second}).Draw(t, "cpu"))
			l := look{
				elapsed: rapid.SampledFrom([]time.Duration{busyEvery, busyEvery, time.Hour}).Draw(t, "elapsed"),
				working: rapid.Bool().Draw(t, "working"), progressed: rapid.IntRange(0, 40).Draw(t, "progress") == 7, cpu: cpu,
			}
			if l.progressed {
				owes, asked, silent = false, false, 0
			} else if owes {
				silent += min(l.elapsed, maxStep)
			}
			owes = owes || l.working

			var v verdict
			switch s, v = s.judge(l, limit); {
			case v != wait && !owes, v == hung && (!asked || silent < limit):
				t.Fatalf("verdict %d after %v of %v; asked: %v", v, silent, limit, asked)
			case v == hung:
				return
			case asked && silent >= computingFactor*limit:
				t.Fatalf("no verdict after %v of %v", silent, limit)
			}
			asked = asked || v == ask
		}
	})
}
