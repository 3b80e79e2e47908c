package gate_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"launcherd/admission/internal/gate"
	"launcherd/internal/fleet"
)

func attempt(replica int) fleet.Attempt { return worker(replica, 0).Attempt }

func routing(p fleet.Policy) fleet.Limits {
	l := roomy
	l.Policy = p
	return l
}

// prompt returns a copy of start with some blocks on a topic added.
func prompt(start []uint64, topic uint64, blocks int) []uint64 {
	return extend(slices.Clone(start), topic, blocks)
}

func extend(hashes []uint64, topic uint64, blocks int) []uint64 {
	h := uint64(1)
	if len(hashes) > 0 {
		h = hashes[len(hashes)-1]
	}
	for range blocks {
		h = (h ^ h>>29 + topic) * 0xbf58476d1ce4e5b9
		hashes = append(hashes, h)
	}
	return hashes
}

// say sends a prompt and ends it at once.
func (d *driver) say(hashes []uint64) *gate.Call {
	c := d.ask(fleet.Request{Prefix: hashes, Tokens: len(hashes)*blockTokens + 10})
	d.release(c)
	return c
}

// cached returns each worker's share of a prompt, and teaches the gate nothing.
func (d *driver) cached(hashes []uint64) (shares []float64) {
	c := d.ask(fleet.Request{Prefix: hashes, Steered: true})
	defer d.release(c)
	for _, w := range d.Candidates(d.now, c) {
		shares = append(shares, w.Cached)
	}
	return shares
}

func TestRoundRobinIgnoresLoad(t *testing.T) {
	d := drive(routing(fleet.RoundRobin), 0, 0, 1)
	calls := d.admitMany(2)
	d.release(calls[1])
	expect(t, "m/0 m/1 m/0", d.admitMany(3)...)
}

func TestG3ConversationsWithOneSystemPromptSpreadOutAndStayPut(t *testing.T) {
	const chats, turns = 40, 6
	for name, order := range map[string]func(i int) (chat int){
		"one after another": func(i int) int { return i / turns },
		"in rounds":         func(i int) int { return i % chats },
		"at random":         func(i int) int { return rand.New(rand.NewPCG(1, 1)).Perm(chats * turns)[i] % chats },
	} {
		for _, size := range [][2]int{{1, 1}, {5, 2}, {20, 1}, {21, 30}, {400, 1}, {403, 3}} {
			t.Run(fmt.Sprintf("%s, %d blocks shared, up to %d a turn", name, size[0], size[1]), func(t *testing.T) {
				d, r := drive(routing(fleet.CacheAware), 0, 0, 1), rand.New(rand.NewPCG(2, 2))
				history, home, began := map[int][]uint64{}, map[int]int{}, [2]int{}
				for i := range chats * turns {
					chat := order(i)
					past, later := history[chat]
					if !later {
						past = prompt(nil, 0, size[0])
					}
					history[chat] = prompt(past, uint64(1+chat), 1+r.IntN(size[1]))
					replica := d.say(history[chat]).Route.Attempt.Worker.Replica
					if !later {
						home[chat] = replica
						began[replica]++
					} else if replica != home[chat] {
						t.Fatalf("conversation %d moved at request %d", chat, i)
					}
				}
				if min(began[0], began[1]) < chats/4 {
					t.Errorf("they began on %v", began)
				}
			})
		}
	}
}

func TestLoneConversationStaysPut(t *testing.T) {
	d, hashes := drive(routing(fleet.CacheAware), 0, 0, 1), []uint64(nil)
	for range 200 {
		hashes = prompt(hashes, 1, 1)
		expect(t, "m/0", d.say(hashes))
	}
}

func TestSwampedWorkerGivesUpConversationsToANewOne(t *testing.T) {
	d := drive(routing(fleet.CacheAware), 0)
	d.Route(d.now, fleet.Routes{Serving: []fleet.Route{worker(0, 128), worker(1, 128)}})
	for topic := range uint64(60) {
		d.release(d.ask(fleet.Request{Prefix: prompt(nil, topic, 100), Pin: attempt(0)}))
	}
	for topic := range uint64(60) {
		d.FirstToken(d.now, d.ask(fleet.Request{Prefix: prompt(nil, topic, 100), Streams: true}))
	}
	if got := d.usage().Workers[attempt(1)]; got < 10 || got > 20 {
		t.Errorf("the cold worker got %d of 60", got)
	}
}

func TestUnreadPromptsRepelUntilTheirFirstTokenOrUntilTheyFade(t *testing.T) {
	for _, streams := range []bool{true, false} {
		d := drive(routing(fleet.CacheAware), 0, 0, 1)
		long := d.ask(fleet.Request{Tokens: 100_000, Streams: streams})
		d.askMany(2, fleet.Request{Pin: attempt(1)})
		expect(t, "m/0 m/1", long, d.say(nil))
		if d.pass(2 * time.Minute); streams {
			expect(t, "m/1", d.say(nil))
			d.FirstToken(d.now, long)
		}
		expect(t, "m/0", d.say(nil))
	}
}

func TestRestartedWorkerIsForgottenAndALoneOneIsNotIndexed(t *testing.T) {
	d, hashes := drive(routing(fleet.CacheAware), 0, 0), prompt(nil, 1, 20)
	want := func(shares ...float64) {
		t.Helper()
		if got := d.cached(hashes); !slices.Equal(got, shares) {
			t.Fatalf("got %v, want %v", got, shares)
		}
	}
	d.say(hashes)
	d.serve(0, 1)
	want(0, 0)
	d.ask(fleet.Request{Prefix: hashes, Pin: attempt(0)})
	d.serve(0, 1)
	want(1, 0)
	restarted := worker(0, 0)
	restarted.Attempt.Number++
	d.Route(d.now, fleet.Routes{Serving: []fleet.Route{restarted, worker(1, 0)}})
	want(0, 0)
}

func TestIndexHoldsNoMoreThanTheEnginesCache(t *testing.T) {
	d := drive(routing(fleet.CacheAware), 0, 0, 1)
	for topic := range uint64(3) {
		d.release(d.ask(fleet.Request{Prefix: prompt(nil, topic, 32), Pin: attempt(0)}))
	}
	d.scrape(0, fleet.Sample{KVTokens: 48 * blockTokens}, 0, 1)
	for topic, want := range []float64{0, 0.5, 1} {
		if got := d.cached(prompt(nil, uint64(topic), 32))[0]; got != want {
			t.Errorf("prompt %d: %v cached, want %v", topic, got, want)
		}
	}
}

func TestAHundredThousandPrefixesStayWithinTheirMemory(t *testing.T) {
	heavy(t)
	for kvTokens, most := range map[int64]int64{0: 4 * 8192 * 29, 1 << 40: 57 << 20} {
		d := drive(routing(fleet.CacheAware), 0, 0, 1, 2, 3)
		d.scrape(0, fleet.Sample{KVTokens: kvTokens}, 0, 1, 2, 3)
		got := retained(d, func() {
			for topic := range uint64(100_000) {
				d.say(prompt(nil, topic, 25))
			}
		})
		if last := d.cached(prompt(nil, 99_999, 25)); got > most+64<<10 || slices.Max(last) != 1 {
			t.Errorf("with caches of %d tokens: %d bytes, and the last prompt is held as %v", kvTokens, got, last)
		}
	}
}

func TestRoutingAllocatesNothing(t *testing.T) {
	if n := testing.AllocsPerRun(200, longPrompts(4, 1<<60)); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestSteeringMovesTheClaimAndOnlyTheFinalWorkerLearns(t *testing.T) {
	d, hashes := drive(roomy, 0, 0, 1), prompt(nil, 1, 16)
	d.ask(fleet.Request{Prefix: hashes[:8], Cost: 3, Steered: true, Pin: attempt(1)})
	d.scrape(0, fleet.Sample{Running: 3, Waiting: 1, KVUsage: 0.25}, 1)
	c := d.ask(fleet.Request{Prefix: hashes, Steered: true})
	want := []fleet.Candidate{{Attempt: attempt(0)}, {Attempt: attempt(1), InFlight: 3, Running: 3, Waiting: 1, KVUsage: 0.25, Cached: 0.5}}
	if diff := cmp.Diff(want, d.Candidates(d.now, c)); diff != "" {
		t.Error(diff)
	}
	expect(t, "m/0", c)
	if !d.Steer(d.now, c, attempt(1)) || d.Steer(d.now, c, attempt(0)) {
		t.Error("want the first Steer to count, and no other")
	}
	expect(t, "m/1", c)
	if u, got := d.usage(), d.cached(hashes); u.Workers[attempt(1)] != 2 || u.InFlight != 2 || !slices.Equal(got, []float64{0, 1}) {
		t.Errorf("got %+v, and shares of %v", u, got)
	}
}

func TestBuiltInChoiceStandsUnlessAnotherWorkerCanTakeTheRequest(t *testing.T) {
	for to, want := range map[fleet.Attempt]bool{{}: true, attempt(0): true, attempt(7): false} {
		d, hashes := drive(roomy, 0, 0, 1), prompt(nil, 1, 16)
		c := d.ask(fleet.Request{Prefix: hashes, Steered: true})
		if ok := d.Steer(d.now, c, to); ok != want || !slices.Equal(d.cached(hashes), []float64{1, 0}) {
			t.Errorf("steering to %v gave %v, and shares of %v", to, ok, d.cached(hashes))
		}
		expect(t, "m/0", c)
	}
}

func TestPinnedRequestHasOnlyItsOwnAttempt(t *testing.T) {
	d, pinned := drive(roomy, 2, 0, 1), fleet.Request{Pin: attempt(1)}
	calls := d.askMany(3, pinned)
	expect(t, "m/1 m/1 waits", calls...)
	if got := d.Candidates(d.now, calls[0]); got != nil {
		t.Errorf("offered %v", got)
	}
	expect(t, "worker_gone m/1", d.move(calls[0], gate.Broken), calls[2])
	waiter, other := d.ask(pinned), d.admit()
	d.serve(0)
	expect(t, "worker_gone waits worker_gone", waiter, other, d.ask(pinned))
	if waiter.Refusal.Overload() {
		t.Error("a lost worker is not overload")
	}
}

func TestCrashReportsHoldNoPromptHashes(t *testing.T) {
	d := drive(roomy, 0, 0)
	d.Release(d.now, d.askMany(2, fleet.Request{Prefix: prompt(nil, 1, 8)})[0], gate.Broken)
	if got := d.Requests(d.now, attempt(0)); len(got) != 2 || got[0].Prefix != nil || got[1].Prefix != nil {
		t.Errorf("got %+v", got)
	}
}
