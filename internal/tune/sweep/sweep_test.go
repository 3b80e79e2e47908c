package sweep

import (
	"context"
	"errors"
	"hash/fnv"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/sim"
	"launcherd/internal/tune/workload"
)

// A simBench is a simulated H100 on the clock of a synctest bubble.
type simBench struct {
	mu          sync.Mutex
	engine      *sim.Engine
	starts      int
	ignoresSalt bool
}

func (b *simBench) Now() time.Duration { return time.Duration(time.Now().UnixNano()) }

func (b *simBench) After(d time.Duration, f func()) {
	time.AfterFunc(d, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		f()
	})
}

func (b *simBench) Start(_ context.Context, flags []string) error {
	p := sim.H100()
	for pair := range slices.Chunk(flags, 2) {
		*map[string]*int{Sequences: &p.MaxSeqs, Tokens: &p.MaxTokens}[pair[0]], _ = strconv.Atoi(pair[1])
	}
	b.engine = sim.NewEngine(b, p)
	b.starts++
	return nil
}

// Send takes every prompt for the same one, so only its salt keeps it from the cache.
func (b *simBench) Send(ctx context.Context, r workload.Request, salt string) (Reply, error) {
	sum := fnv.New64()
	if !b.ignoresSalt {
		sum.Write([]byte(salt))
	}
	reply, done := Reply{Input: r.Input, Output: r.Output}, make(chan struct{})
	request := &sim.Request{Prompt: r.Input, Output: r.Output, Blocks: []uint64{sum.Sum64()}, OnFirst: func() { reply.First = time.Now() }, OnDone: func() { close(done) }}
	b.mu.Lock()
	b.engine.Submit(request)
	b.mu.Unlock()
	select {
	case <-done:
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.engine.Abort(request)
	return reply, ctx.Err()
}

func (b *simBench) Sample(context.Context) (fleet.Sample, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.engine.Stats()
	return fleet.Sample{Running: s.Running, Waiting: s.Waiting, PrefixQueries: float64(s.PrefixQueries), PrefixHits: float64(s.PrefixHits)}, true
}

func (*simBench) Evicted(context.Context) bool { return false }

func simSweep(c Config, input float64) (*Sweep, *simBench) {
	b := new(simBench)
	c.Workload = workload.Spec{Input: workload.Length{Mean: input}, Output: workload.Length{Mean: 128}, Seed: 42}
	return &Sweep{Config: c, Workload: workload.Of(c.Workload), Bench: b, Begin: func(Step, time.Duration) {}, End: func(Run) error { return nil }}, b
}

func finish(t *testing.T, s *Sweep) Analysis {
	t.Helper()
	a, err := s.Run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func small() Config {
	return Config{Axes: []Axis{{Sequences, []string{"8", "32"}}}, Repeats: 1, Warmup: 1, Trim: 2, Duration: 10}
}

func TestASimulatedH100IsWithin5PercentOfThePublishedThroughput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := simSweep(Config{Axes: []Axis{{Sequences, []string{"128", "160", "192"}}}, Repeats: 1, Warmup: 30, Trim: 30, Duration: 150}, 512)
		a := finish(t, s)
		expect.Equal(t, "the points", len(a.Choices[0].Points), 3)
		for _, p := range a.Choices[0].Points {
			want := published[Sequences+" "+p.Value].RPS
			t.Logf("%s sequences: %.1f requests/s, against %.1f", p.Value, p.RPS, want)
			if math.Abs(p.RPS/want-1) > 0.05 {
				t.Error("that is more than 5% off")
			}
		}
	})
}

func TestTheCurveNeedsOneStartAndEachOtherRunItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := small()
		c.Curve = []int{2, 4, 8}
		s, b := simSweep(c, 512)
		finish(t, s)
		expect.Equal(t, "runs and starts", []int{len(s.Runs), b.starts}, []int{7, 5})
	})
}

func TestAnInterruptedSweepGoesOnWhereItWas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, b := simSweep(small(), 512)
		ctx, interrupt := context.WithCancel(t.Context())
		var told []time.Duration
		s.Begin = func(step Step, left time.Duration) {
			if told = append(told, left.Round(10*time.Second)); step.Value == "32" {
				time.AfterFunc(5*time.Second, interrupt)
			}
		}
		if _, err := s.Run(ctx); !errors.Is(err, context.Canceled) || len(s.Runs) != 1 {
			t.Fatalf("%v, after %d runs", err, len(s.Runs))
		}
		expect.Equal(t, "the choice", finish(t, s).Flags, []string{Sequences, "32"})
		expect.Equal(t, "the starts", b.starts, 5)
		if told[0] != 50*time.Second || told[4] > 20*time.Second {
			t.Errorf("the times left are %v", told)
		}
	})
}

func TestARunIsDrawnOutUntilEachClientCouldHaveAnAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := small()
		c.Trim, c.Duration = 0, 0.001
		s, _ := simSweep(c, 512)
		finish(t, s)
		for _, r := range s.Runs {
			if n := len(slices.DeleteFunc(r.Results, func(r Result) bool { return !r.Steady })); n < 32 || r.Until < 1 {
				t.Errorf("%v measured %d requests in %g s", r.Step, n, r.Until)
			}
		}
	})
}

func TestThroughputDoesNotDependOnWhereAWaveOfAnswersFalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rates []float64
		for _, duration := range []Seconds{5, 5.4, 5.8, 6.2} { // a wave takes 1.35 s
			s, _ := simSweep(Config{Compare: [][]string{nil, nil}, Clients: 32, Repeats: 1, Trim: 3, Duration: duration}, 512)
			rates = append(rates, finish(t, s).Comparison.Profiles[0].RPS)
		}
		if slices.Max(rates) > 1.005*slices.Min(rates) {
			t.Errorf("the throughputs are %v", rates)
		}
	})
}

func TestTheCacheIsInTheStateThatWasAskedFor(t *testing.T) {
	for _, c := range []struct{ shared, ignoresSalt, hits, fails bool }{{}, {shared: true, hits: true}, {ignoresSalt: true, hits: true, fails: true}} {
		synctest.Test(t, func(t *testing.T) {
			s, b := simSweep(small(), 600)
			s.Config.SharedCache, b.ignoresSalt = c.shared, c.ignoresSalt
			a := finish(t, s)
			rise, _ := s.Runs[0].Counted()
			expect.Equal(t, "hits, and the failure", []bool{rise.PrefixHits > 0, strings.Contains(a.Failure, "should be cold")}, []bool{c.hits, c.fails})
		})
	}
}

func TestAnOpenLoopShowsWhetherTheChoiceKeepsUp(t *testing.T) {
	for rate, failure := range map[float64]string{10: "", 60: "miss a p95 TTFT of 1000 ms", 5000: "far from keeping up"} {
		synctest.Test(t, func(t *testing.T) {
			c := small()
			c.Goal, c.Rate = Goal{TTFT: 1000}, rate
			s, _ := simSweep(c, 512)
			a := finish(t, s)
			if !strings.Contains(a.Failure, failure) || failure == "" && (a.Failure != "" || math.Abs(a.Check.RPS/rate-1) > 0.3) {
				t.Errorf("at %g requests/s: %q, %+v", rate, a.Failure, a.Check)
			}
		})
	}
}

type frozenBench struct{ *simBench }

func (frozenBench) Send(ctx context.Context, _ workload.Request, _ string) (Reply, error) {
	<-ctx.Done()
	return Reply{}, ctx.Err()
}

func TestAFrozenEngineDoesNotHoldASweepForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, b := simSweep(small(), 512)
		s.Bench = frozenBench{b}
		expect.Equal(t, "the failure", finish(t, s).Failure, "every value of --max-num-seqs failed, as did 8: the engine answered no request for 15m0s")
	})
}

func TestAnOutputHasOneHashHoweverItIsStreamed(t *testing.T) {
	const usage = `data: {"choices":[],"usage":{"prompt_tokens":7,"completion_tokens":2}}` + "\n\ndata: [DONE]\n\n"
	read := func(end string, pieces ...string) (Reply, error) {
		var stream strings.Builder
		for _, piece := range pieces {
			stream.WriteString(`data: {"choices":[{"index":0,"delta":{"content":"` + piece + `"}}],"usage":null}` + "\n\n")
		}
		return readStream(strings.NewReader(stream.String() + end))
	}
	whole, _ := read(usage, "ab")
	cut, _ := read(usage, "", "a", "b")
	other, _ := read(usage, "ac")
	if whole.Hash != cut.Hash || whole.Hash == other.Hash || whole.Input != 7 || whole.Output != 2 {
		t.Errorf("%+v, %+v and %+v", whole, cut, other)
	}
	if _, err := read(`data: {"error":{"message":"secret"}}`, "a"); !errors.As(err, new(SettingError)) || strings.Contains(err.Error(), "secret") {
		t.Errorf("a broken stream gives %v", err)
	}
}
