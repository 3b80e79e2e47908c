package gate_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/sim"
)

const blockTokens = fleet.PrefixBlock / fleet.BytesPerToken

// A row is one request in the format of the Mooncake traces.
type row struct {
	Millis float64  `json:"timestamp"`
	Input  int      `json:"input_length"`
	Output int      `json:"output_length"`
	Blocks []uint64 `json:"hash_ids"`
}

func readTrace(t *testing.T, name string) (rows []row) {
	t.Helper()
	f, err := os.Open("../../../../shared/flow/traces/" + name)
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("the trace is not beside the repository")
	} else if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	for d := json.NewDecoder(f); d.More(); {
		rows = append(rows, row{})
		if err := d.Decode(&rows[len(rows)-1]); err != nil {
			t.Fatal(err)
		}
	}
	return rows
}

// job cuts the row's blocks into the gateway's smaller ones.
func (w row) job() *job {
	const parts = sim.BlockTokens / blockTokens
	j := &job{Request: fleet.Request{Tokens: w.Input}, output: w.Output, blocks: w.Blocks}
	for i := range min(w.Input/blockTokens, fleet.MaxPrefixBlocks) {
		j.Prefix = append(j.Prefix, w.Blocks[i/parts]*parts+uint64(i%parts))
	}
	return j
}

// A router is a built-in policy or, steering on top of one, a rival.
type router struct {
	name    string
	policy  fleet.Policy
	streams bool
	steer   func([]fleet.Candidate, *rand.Rand) fleet.Attempt
}

var (
	roundRobin  = router{"round-robin", fleet.RoundRobin, true, nil}
	leastLoaded = router{"least-loaded", fleet.LeastLoaded, true, nil}
	sglang      = router{"SGLang-style", fleet.LeastLoaded, true, likeSGLang}
	cacheAware  = router{"cache-aware", fleet.CacheAware, true, nil}
	unstreamed  = router{"cache-aware, unstreamed", fleet.CacheAware, false, nil}
)

// likeSGLang takes the best match if it is over 30% and the loads are not far
// apart, and otherwise the least load. Ties are broken at random.
func likeSGLang(workers []fleet.Candidate, r *rand.Rand) fleet.Attempt {
	r.Shuffle(len(workers), func(i, j int) { workers[i], workers[j] = workers[j], workers[i] })
	slices.SortStableFunc(workers, func(a, b fleet.Candidate) int { return cmp.Compare(a.InFlight, b.InFlight) })
	least, most := workers[0], workers[len(workers)-1]
	warmest := slices.MaxFunc(workers, func(a, b fleet.Candidate) int { return cmp.Compare(a.Cached, b.Cached) })
	if skewed := most.InFlight-least.InFlight > 64 && 2*most.InFlight > 3*least.InFlight; skewed || warmest.Cached <= 0.3 {
		return least.Attempt
	}
	return warmest.Attempt
}

type replayed struct{ hits, mean, p99, perSecond float64 }

// replay runs rows on four H100s at some multiple of their own speed. At zero,
// all arrive at once. The last 5% to complete are left out of the throughput.
func replay(t *testing.T, rows []row, speed float64, by router) (x replayed) {
	t.Helper()
	l := roomy
	l.Policy, l.QueueWait = by.policy, time.Hour
	r := newRig(sim.H100(), l)
	r.start(4)
	var jobs stream
	for _, w := range rows {
		j := w.job()
		if j.Streams = by.streams; by.steer != nil {
			j.steer = func(workers []fleet.Candidate) fleet.Attempt { return by.steer(workers, r.shapes) }
		}
		var at time.Duration
		if speed > 0 {
			at = time.Duration(w.Millis / speed * float64(time.Millisecond))
		}
		r.clock.After(at, func() { r.offer(j) })
		jobs = append(jobs, j)
	}
	for r.done < len(rows) {
		if r.clock.Run(r.clock.Now() + time.Second); r.refused > 0 || r.clock.Now() > time.Hour {
			t.Fatalf("%s: %d served and %d refused", by.name, r.done, r.refused)
		}
	}
	slices.SortFunc(jobs, func(a, b *job) int { return cmp.Compare(a.done, b.done) })
	cut, totals := len(jobs)*95/100, r.totals()
	x.hits, x.perSecond = float64(totals.PrefixHits)/float64(totals.PrefixQueries), float64(cut)/jobs[cut].done.Seconds()
	x.mean, x.p99 = r.ttft(jobs, 0)
	if speed > 0 {
		t.Logf("%-23s hits %.1f%%, TTFT mean %.2f s, p99 %.2f s, %.2f requests/s", by.name, 100*x.hits, x.mean, x.p99, x.perSecond)
	} else {
		t.Logf("%-23s hits %.1f%%, %.2f requests/s under overload", by.name, 100*x.hits, x.perSecond)
	}
	return x
}

func TestSimulatedConversationTraceIsFasterCacheAware(t *testing.T) {
	heavy(t)
	rows := readTrace(t, "mooncake-conversation.jsonl")
	const speed = 2.7 // 8.65 requests/s, which is 90% of round-robin's peak
	timed, flooded := map[string]replayed{}, map[string]replayed{}
	for _, by := range []router{roundRobin, leastLoaded, sglang, cacheAware, unstreamed} {
		x, overloaded := replay(t, rows, speed, by), replay(t, rows, 0, by)
		timed[by.name], flooded[by.name] = x, overloaded
		t.Logf("[routing] Policy: %s | Cache hits: %.1f%% | Mean time to first token: %.2f s | p99: %.2f s | Overloaded, requests/s: %.2f",
			by.name, 100*x.hits, x.mean, x.p99, overloaded.perSecond)
	}
	mean := timed[cacheAware.name].mean
	belowTurns, belowRival := 1-mean/timed[roundRobin.name].mean, 1-mean/timed[sglang.name].mean
	gain := flooded[cacheAware.name].perSecond/flooded[roundRobin.name].perSecond - 1
	t.Logf("mean TTFT %.0f%% below round-robin and %.0f%% below SGLang-style; %.1f%% more throughput", 100*belowTurns, 100*belowRival, 100*gain)
	if belowTurns < 0.5 || belowRival < 0.25 || gain < 0.1 {
		t.Error("want 50%, 25% and 10%")
	}
}

// chats invents n turns of conversations that share one system prompt, ten to the second.
func chats(n int) (rows []row) {
	r, ids := rand.New(rand.NewPCG(3, 3)), uint64(2)
	open := make([][]uint64, 60)
	for i := range n {
		chat := &open[r.IntN(len(open))]
		if len(*chat) == 0 || len(*chat) > 40 {
			*chat = []uint64{1, 2}
		}
		for range 1 + r.IntN(8) {
			ids++
			*chat = append(*chat, ids)
		}
		rows = append(rows, row{100 * float64(i), len(*chat)*sim.BlockTokens + 1, 20 + r.IntN(100), *chat})
	}
	return rows
}

func TestSimulatedChatsHitTheCacheMoreCacheAware(t *testing.T) {
	rows := chats(600)
	turns, aware := replay(t, rows, 2, roundRobin), replay(t, rows, 2, cacheAware)
	if aware.hits < 1.3*turns.hits || aware.mean > 0.7*turns.mean {
		t.Error("want 30% more hits and a mean TTFT 30% lower")
	}
}

func TestSimulatedHotPrefixDoesNotIdleTheOtherWorkers(t *testing.T) {
	var rows []row
	for i := range uint64(3000) {
		rows = append(rows, row{0, 16*sim.BlockTokens + 100, 20 + int(i%60), []uint64{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 100 + i}})
	}
	if even, aware := replay(t, rows, 0, leastLoaded), replay(t, rows, 0, cacheAware); aware.perSecond < 0.95*even.perSecond {
		t.Error("want 95% of least-loaded's throughput")
	}
}
