package sim_test

import (
	"encoding/csv"
	"errors"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"launcherd/internal/sim"
)

func start(p sim.Profile) (*sim.Virtual, *sim.Engine) {
	clock := new(sim.Virtual)
	return clock, sim.NewEngine(clock, p)
}

// closedLoop keeps clients busy with 512 tokens in and 128 out, and returns the
// requests per second and the 95th percentile of the time per output token.
func closedLoop(p sim.Profile, clients int, length time.Duration) (rps float64, tpot time.Duration) {
	const warmUp, think = 8 * time.Second, 20 * time.Millisecond
	clock, engine := start(p)
	rng := rand.New(rand.NewPCG(1, 1))
	var total time.Duration
	var tpots []time.Duration
	var send func()
	send = func() {
		born, first := clock.Now(), time.Duration(0)
		engine.Submit(&sim.Request{Prompt: 512, Output: 128, OnFirst: func() { first = clock.Now() }, OnDone: func() {
			if clock.Now() > warmUp {
				total += clock.Now() - born + think/2
				tpots = append(tpots, (clock.Now()-first)/127)
			}
			clock.After(time.Duration(rng.Int64N(int64(think))), send)
		}})
	}
	for range clients {
		clock.After(time.Duration(rng.Int64N(int64(5*think))), send)
	}
	clock.Run(length)
	slices.Sort(tpots)
	// Little's law, because completions come in waves and counting them is noisy.
	return float64(clients*len(tpots)) / total.Seconds(), tpots[len(tpots)*95/100]
}

func TestH100MatchesPublishedSweeps(t *testing.T) {
	f, err := os.Open("../../../shared/flow/proto/h100-sweeps.csv")
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("the published sweeps are not beside the repository")
	} else if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	rows, err := csv.NewReader(f).ReadAll()
	if err != nil || len(rows) < 2 {
		t.Fatalf("read %d rows: %v", len(rows), err)
	}
	// One row's time per token depends on how its waves of requests happen to
	// line up, so only the mean error is held to a bound.
	meanTPOTError := 0.0
	for _, row := range rows[1:] {
		column := func(name string) float64 {
			v, err := strconv.ParseFloat(row[slices.Index(rows[0], name)], 64)
			if err != nil {
				t.Fatal(err)
			}
			return v
		}
		p := sim.H100()
		p.MaxSeqs, p.MaxTokens = int(column("max_seqs")), int(column("max_tokens"))
		rps, tpot := closedLoop(p, int(column("clients")), 30*time.Second)
		rpsError, tpotError := rps/column("rps")-1, 1e3*tpot.Seconds()/column("tpot_p95_ms")-1
		t.Logf("%v: throughput %+.1f%%, time per token %+.1f%%", row, 100*rpsError, 100*tpotError)
		if math.Abs(rpsError) > 0.06 {
			t.Errorf("%v: want throughput within 6%%", row)
		}
		meanTPOTError += math.Abs(tpotError) / float64(len(rows)-1)
	}
	if meanTPOTError > 0.07 {
		t.Errorf("time per token is off by %.1f%% on average, want within 7%%", 100*meanTPOTError)
	}
}

func TestVirtualClockRunsCallbacksInOrder(t *testing.T) {
	var clock sim.Virtual
	var got []int
	for i, d := range []time.Duration{2, 1, 2, 4, -1} {
		clock.After(d, func() { got = append(got, i) })
	}
	clock.Run(3)
	if next, _ := clock.Next(); !slices.Equal(got, []int{4, 1, 0, 2}) || clock.Now() != 3 || next != 4 {
		t.Errorf("ran %v, now %d, next %d", got, clock.Now(), next)
	}
}

func TestExcessWaitsForASlot(t *testing.T) {
	clock, engine := start(sim.Small())
	for range 40 {
		engine.Submit(&sim.Request{Prompt: 10, Output: 1000})
	}
	clock.Run(time.Second)
	if s := engine.Stats(); s.Running != 16 || s.Waiting != 24 {
		t.Errorf("with 16 slots: %+v", s)
	}
	engine.SetMaxSeqs(32)
	clock.Run(2 * time.Second)
	if s := engine.Stats(); s.Running != 32 || s.Waiting != 8 {
		t.Errorf("with 32 slots: %+v", s)
	}
}

func TestLongPromptsAreChunkedAndGaugesWaitForTheStep(t *testing.T) {
	clock, engine := start(sim.Slow())
	engine.Submit(&sim.Request{Prompt: 4 * 512, Output: 1})
	clock.Run(time.Second)
	if s := engine.Stats(); s != (sim.Stats{}) {
		t.Errorf("during the first step: %+v", s)
	}
	clock.Run(time.Minute)
	if s := engine.Stats(); s.Steps != 4 || s.Finished != 1 {
		t.Errorf("want 4 chunks of 512 tokens: %+v", s)
	}
}

func TestPreemptedRequestsGetEveryTokenOnce(t *testing.T) {
	p := sim.H100()
	p.KVTokens, p.Draft, p.Accept = 4000, 3, 0.7
	clock, engine := start(p)
	tokens, firsts := make([]int, 20), 0
	for i := range tokens {
		engine.Submit(&sim.Request{
			Prompt: 600, Output: 900, Blocks: []uint64{uint64(i % 3)},
			OnFirst: func() { firsts++ },
			OnTokens: func(n int) {
				tokens[i] += n
				if usage := engine.Stats().KVUsage; usage > 1 {
					t.Fatalf("KV usage is %v", usage)
				}
			},
		})
	}
	clock.Run(time.Hour)
	s := engine.Stats()
	if s.Preemptions == 0 || s.KVUsage != 0 || firsts != 20 || slices.Min(tokens) != 900 || slices.Max(tokens) != 900 {
		t.Errorf("%d first tokens, tokens %v, %+v", firsts, tokens, s)
	}
}

func TestPrefixCacheKeepsHeadsLongest(t *testing.T) {
	p := sim.H100()
	p.KVTokens = 4*sim.BlockTokens + 10
	clock, engine := start(p)
	for _, step := range []struct {
		blocks []uint64
		hits   int
	}{
		{[]uint64{1, 2, 3}, 0},
		{[]uint64{1, 2, 3}, 3},
		{[]uint64{7, 8}, 0}, // evicts 3
		{[]uint64{1, 2, 3}, 2},
		{[]uint64{9, 2}, 0}, // only a prefix counts
	} {
		before := engine.Stats().PrefixHits
		engine.Submit(&sim.Request{Prompt: len(step.blocks)*sim.BlockTokens + 1, Output: 1, Blocks: step.blocks})
		clock.Run(clock.Now() + time.Second)
		if got := (engine.Stats().PrefixHits - before) / sim.BlockTokens; got != step.hits {
			t.Errorf("%v: %d blocks were cached, want %d", step.blocks, got, step.hits)
		}
	}
}

func TestSpeculationHelpsMostAtLowLoad(t *testing.T) {
	p := sim.H100()
	p.Draft, p.Accept = 4, 0.874
	for clients, want := range map[int]float64{8: 2.3, 128: 1.25} {
		plain, _ := closedLoop(sim.H100(), clients, 30*time.Second)
		drafted, _ := closedLoop(p, clients, 30*time.Second)
		if got := drafted / plain; math.Abs(got/want-1) > 0.1 {
			t.Errorf("%d clients: %.2f times as fast, want about %v", clients, got, want)
		}
	}
}

func TestAbortFreesEverythingWhereverTheRequestIs(t *testing.T) {
	p := sim.Small()
	p.MaxSeqs = 1
	clock, engine := start(p)
	var requests []*sim.Request
	for range 3 { // one running, one waiting, one in transit
		clock.Run(clock.Now() + time.Second)
		r := &sim.Request{Prompt: 600, Output: 1000, Blocks: []uint64{1}, OnDone: func() { t.Error("an aborted request finished") }}
		requests = append(requests, r)
		engine.Submit(r)
	}
	for _, r := range requests {
		engine.Abort(r)
	}
	clock.Run(clock.Now() + time.Second)
	_, busy := clock.Next()
	if s := engine.Stats(); busy || s.Running+s.Waiting != 0 || s.KVUsage != 0 {
		t.Errorf("busy %v, %+v", busy, s)
	}
}

func BenchmarkTwoMinutesOfASaturatedH100(b *testing.B) {
	for b.Loop() {
		closedLoop(sim.H100(), 192, 2*time.Minute)
	}
}
