package gate_test

import (
	"testing"
	"time"

	"launcherd/admission/internal/gate"
	"launcherd/internal/fleet"
)

func knobbed(k fleet.Knobs) *driver {
	d := drive(roomy, 0, 0)
	d.SetKnobs(d.now, k)
	return d
}

func TestBatchCapHoldsRequestsUntilItIsLiftedAndDoesNotGrowTheWindow(t *testing.T) {
	d := knobbed(fleet.Knobs{BatchCap: 2})
	calls := d.admitMany(3)
	for range 20 {
		d.scrape(scrapeEvery, fleet.Sample{Running: 2}, 0)
	}
	if expect(t, "m/0 m/0 waits", calls...); d.usage().Window != 16 {
		t.Errorf("the window has gone to %d", d.usage().Window)
	}
	d.SetKnobs(d.now, fleet.Knobs{})
	expect(t, "m/0 m/0 m/0", calls...)
}

func TestKVBudgetCountsPromptsOnTheirWayAndFailsOpen(t *testing.T) {
	d := knobbed(fleet.Knobs{KVBudget: 0.8})
	d.scrape(0, fleet.Sample{KVTokens: 1000, KVUsage: 0.5}, 0)
	calls := d.askMany(3, fleet.Request{Tokens: 140})
	expect(t, "m/0 m/0 waits", calls...)
	d.scrape(scrapeEvery, fleet.Sample{KVTokens: 1000, KVUsage: 0.78}, 0)
	expect(t, "waits", calls[2])
	d.scrape(scrapeEvery, fleet.Sample{})
	expect(t, "m/0", calls[2])
}

func TestPrefillLimitOpensAtAFirstTokenOrForUnstreamedPromptsAtAScrape(t *testing.T) {
	d := knobbed(fleet.Knobs{PrefillLimit: 1000})
	streamed, unstreamed := d.ask(fleet.Request{Tokens: 5000, Streams: true}), d.askMany(2, fleet.Request{Tokens: 5000})
	d.scrape(scrapeEvery, fleet.Sample{}, 0)
	expect(t, "m/0 waits waits", streamed, unstreamed[0], unstreamed[1])
	d.FirstToken(d.now, streamed)
	expect(t, "m/0 waits", unstreamed...)
	d.scrape(scrapeEvery, fleet.Sample{}, 0)
	expect(t, "m/0 m/0", unstreamed...)
}

func TestOneWorkersLongPromptSendsTheRestToTheOther(t *testing.T) {
	d := drive(roomy, 0, 0, 1)
	d.SetKnobs(d.now, fleet.Knobs{PrefillLimit: 1000})
	expect(t, "m/0", d.ask(fleet.Request{Tokens: 100_000, Streams: true}))
	expect(t, "m/1 m/1 m/1 waits", d.askMany(4, fleet.Request{Tokens: 400, Streams: true})...)
}

func TestShortPromptsPassLongOnes(t *testing.T) {
	d := knobbed(fleet.Knobs{BatchCap: 1, LongPrompt: 1000})
	first, long, short := d.admit(), d.ask(fleet.Request{Tokens: 1001}), d.ask(fleet.Request{Tokens: 1000})
	d.release(first)
	expect(t, "waits m/0", long, short)
}

func TestTallyJudgesRepliesByTheGoalWithTheirWaitIncluded(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		wait, reading, writing time.Duration // no reading means no stream
		late, slow, met        float64
	}{
		"in time":             {1000 * ms, 900 * ms, 1000 * ms, 0, 0, 1},
		"late":                {1500 * ms, 900 * ms, 1000 * ms, 1, 0, 0},
		"slow":                {0, 100 * ms, 1100 * ms, 0, 1, 0},
		"unstreamed, in time": {0, 0, 2900 * ms, 0, 0, 1},
		"unstreamed, late":    {2000 * ms, 0, 1100 * ms, 1, 0, 0},
		"unstreamed, slow":    {0, 0, 3100 * ms, 0, 1, 0},
	} {
		d := drive(roomy, 1, 0)
		tokenless, call := d.admit(), d.admit()
		d.pass(c.wait)
		d.release(tokenless)
		if d.pass(c.reading); c.reading > 0 {
			d.FirstToken(d.now, call)
		}
		d.pass(c.writing)
		call.Charge(50, 11)
		d.Release(d.now, call, gate.Served)
		if got := d.Tally(); got.Late != c.late || got.Slow != c.slow || got.Met != c.met || got.Prompts.Sum != 50 || got.Service != (c.reading+c.writing).Seconds() {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
