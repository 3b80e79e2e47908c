package gate_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"launcherd/admission/internal/gate"
	"launcherd/internal/fleet"
)

var (
	epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	roomy = fleet.Limits{MaxWaiting: 8, QueueRequests: 10_000, QueueBytes: 1 << 30, QueueWait: 10 * time.Minute}
)

func worker(replica, slots int) fleet.Route {
	return fleet.Route{Attempt: fleet.Attempt{Worker: fleet.WorkerID{Model: "m", Replica: replica}, Number: 1}, Slots: slots}
}

// A driver works a gate by hand, and advances it only when it asks to be.
type driver struct {
	*gate.Gate
	now  time.Time
	sent int
}

// drive returns a gate with a ceiling (zero for none) and some workers of unknown size.
func drive(l fleet.Limits, ceiling int, replicas ...int) *driver {
	l.MaxConcurrency = ceiling
	d := &driver{Gate: gate.New(l), now: epoch}
	if len(replicas) > 0 {
		d.serve(replicas...)
	}
	return d
}

func (d *driver) serve(replicas ...int) {
	var r fleet.Routes
	for _, i := range replicas {
		r.Serving = append(r.Serving, worker(i, 0))
	}
	d.Route(d.now, r)
}

func (d *driver) admit() *gate.Call { return d.admitBytes(0) }

func (d *driver) admitBytes(n int64) *gate.Call { return d.ask(fleet.Request{Bytes: n}) }

func (d *driver) ask(r fleet.Request) *gate.Call {
	d.sent++
	r.ID, r.Arrived = strconv.Itoa(d.sent), d.now
	c := &gate.Call{Request: r}
	d.Admit(d.now, c)
	return c
}

func (d *driver) admitMany(n int) []*gate.Call { return d.askMany(n, fleet.Request{}) }

func (d *driver) askMany(n int, r fleet.Request) (calls []*gate.Call) {
	for range n {
		calls = append(calls, d.ask(r))
	}
	return calls
}

func (d *driver) release(c *gate.Call) { d.Release(d.now, c, gate.Served) }

func (d *driver) move(c *gate.Call, o gate.Outcome) *gate.Call {
	next := new(gate.Call)
	d.Move(d.now, c, o, next)
	return next
}

func (d *driver) pass(span time.Duration) {
	end := d.now.Add(span)
	for at := d.Next(d.now); !at.IsZero() && !at.After(end); at = d.Next(d.now) {
		d.now = at
		d.Advance(at)
	}
	d.now = end
}

// scrape waits, then reports the same sample for each of the replicas.
func (d *driver) scrape(after time.Duration, s fleet.Sample, replicas ...int) {
	d.pass(after)
	round := samples{}
	for _, i := range replicas {
		round[worker(i, 0).Attempt] = s
	}
	d.Observe(d.now, round)
}

func (d *driver) usage() fleet.Usage { return d.Usage(d.now) }

// expect checks each call's state: "waits", a refusal's reason, or its worker's name.
func expect(t *testing.T, want string, calls ...*gate.Call) {
	t.Helper()
	var got []string
	for _, c := range calls {
		switch {
		case c.Waiting():
			got = append(got, "waits")
		case c.Refusal != nil:
			got = append(got, string(c.Refusal.Reason))
		default:
			got = append(got, c.Route.Attempt.Worker.String())
		}
	}
	if got := strings.Join(got, " "); got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestLeastLoadedWorkerIsChosenAndTiesTakeTurns(t *testing.T) {
	d := drive(roomy, 0, 0, 1, 2)
	var alone []*gate.Call
	for range 4 {
		c := d.admit()
		d.release(c)
		alone = append(alone, c)
	}
	expect(t, "m/0 m/1 m/2 m/0", alone...)

	held := d.admitMany(3)
	expect(t, "m/1 m/2 m/0", held...)
	d.release(held[2])
	expect(t, "m/0", d.admit())
}

func TestWaitersGoInOrderToTheWorkerThatIsBestAtDispatch(t *testing.T) {
	d := drive(roomy, 1, 0)
	calls := d.admitMany(4)
	d.Release(d.now, calls[1], gate.Abandoned)
	d.serve(1)
	expect(t, "waits waits", calls[2:]...) // the operator's ceiling counts the draining worker too
	d.release(calls[0])
	expect(t, "m/1 waits", calls[2:]...)
}

func TestG2DrainingWorkerStaysCountedButTakesNoWindowFromOthers(t *testing.T) {
	d := drive(roomy, 0, 0, 1)
	calls := d.admitMany(32)
	d.serve(1)
	d.release(calls[1])
	expect(t, "m/1 waits", d.admitMany(2)...)
	want := fleet.Usage{
		LastUsed: d.now,
		Window:   16, InFlight: 32, Queued: 1, Signal: fleet.SignalMissing,
		Workers: map[fleet.Attempt]int{worker(0, 0).Attempt: 16, worker(1, 0).Attempt: 16},
		Bands:   []fleet.Band{{InFlight: 32, Queued: 1}},
	}
	if diff := cmp.Diff(want, d.usage()); diff != "" {
		t.Error(diff)
	}
}

func TestRefusalsNameTheirSetting(t *testing.T) {
	l := fleet.Limits{QueueRequests: 2, QueueBytes: 1024, QueueWait: time.Minute}
	d := drive(l, 1, 0)
	big, fits, tooBig := d.admitBytes(5000), d.admitBytes(1024), d.admitBytes(1)
	last, tooMany := d.admit(), d.admit()
	d.pass(time.Minute - 1)
	expect(t, "m/0 waits queue_full waits queue_full", big, fits, tooBig, last, tooMany)
	d.pass(1)
	expect(t, "wait_expired wait_expired", fits, last)

	noQueue := drive(fleet.Limits{}, 1, 0).admitMany(2)[1]
	for setting, c := range map[string]*gate.Call{
		"queue.max_bytes = 1.0 KiB": tooBig, "queue.max_requests = 2": tooMany,
		"queue.max_wait = 1m0s": last, "queue.max_requests = 0": noQueue,
	} {
		if r := c.Refusal; !r.Overload() || !strings.Contains(r.Error(), setting) {
			t.Errorf("got %+v, want an overload that names %s", r, setting)
		}
	}
}

func TestRequestsWaitForAWorkerOnlyWhileOneIsComing(t *testing.T) {
	d := drive(roomy, 0)
	first := d.admit()
	d.pass(roomy.QueueWait)
	second := d.admit()
	expect(t, "no_workers waits", first, second)

	d.Route(d.now, fleet.Routes{Reason: "it ran out of memory"})
	third := d.admit()
	expect(t, "no_workers no_workers", second, third)
	if r := second.Refusal; r.Overload() || !strings.Contains(r.Message, "it ran out of memory") {
		t.Errorf("got %+v", r)
	}
	expect(t, "no_workers", drive(fleet.Limits{}, 0).admit())
}

func TestCloseRefusesWaitersArrivalsAndMoves(t *testing.T) {
	d := drive(roomy, 1, 0, 1)
	calls := d.admitMany(2)
	d.Close(d.now)
	expect(t, "m/0 shutting_down shutting_down", calls[0], calls[1], d.admit())
	expect(t, "shutting_down", d.move(calls[0], gate.Broken))
}

func TestMovedRequestGoesFirstAndIgnoresTheQueuesBounds(t *testing.T) {
	d := drive(roomy, 1, 0, 1)
	calls := d.admitMany(2)
	expect(t, "m/1 waits", d.move(calls[0], gate.Broken), calls[1])

	d = drive(fleet.Limits{QueueWait: time.Minute}, 1, 0)
	c := d.admitBytes(1 << 20)
	d.Route(d.now, fleet.Routes{Coming: true})
	moved := d.move(c, gate.Broken)
	expect(t, "waits no_workers", moved, d.admit())
	d.serve(1)
	expect(t, "m/1", moved)
}

func TestMovedRequestKeepsWhatIsLeftOfItsWait(t *testing.T) {
	d := drive(roomy, 0)
	c := d.admit()
	d.pass(roomy.QueueWait - time.Minute)
	d.serve(0)
	d.pass(time.Hour) // a long reply
	d.Route(d.now, fleet.Routes{Coming: true})
	moved := d.move(c, gate.Broken)
	d.pass(time.Minute - 1)
	expect(t, "waits", moved)
	d.pass(1)
	expect(t, "no_workers", moved)
}

func TestRequestBrokenOnTheOnlyWorkerWaitsForItsReplacement(t *testing.T) {
	d := drive(roomy, 0, 0)
	moved := d.move(d.admit(), gate.Broken)
	d.pass(3 * time.Second)
	d.Route(d.now, fleet.Routes{Coming: true})
	d.pass(5 * time.Minute)
	expect(t, "waits", moved)

	replacement := worker(0, 0)
	replacement.Attempt.Number++
	d.Route(d.now, fleet.Routes{Serving: []fleet.Route{replacement}})
	if moved.Route != replacement {
		t.Errorf("got %+v", moved)
	}
}

func TestRequestBrokenOnAWorkerThatLivesOnIsRefusedSoonAndBlocksNobody(t *testing.T) {
	d := drive(roomy, 1, 0)
	calls := d.admitMany(2)
	moved := d.move(calls[0], gate.Broken)
	d.pass(5*time.Second - 1)
	d.serve(0) // no news
	expect(t, "waits m/0", moved, calls[1])
	d.pass(1)
	expect(t, "no_workers", moved)
}

func TestUnreachableWorkerDoesNotSwallowTheQueue(t *testing.T) {
	d := drive(roomy, 2, 0, 1)
	calls := d.admitMany(4)
	moved := d.move(calls[0], gate.Unreachable)
	d.release(calls[1])
	expect(t, "m/1 m/1 waits", moved, calls[2], calls[3])
}

func TestWaitersTryAnUnreachableWorkerAgainAfterASecond(t *testing.T) {
	d := drive(roomy, 0, 0)
	moved, next := d.move(d.admit(), gate.Unreachable), d.admit()
	d.pass(time.Second - 1)
	expect(t, "waits waits", moved, next)
	d.pass(1)
	expect(t, "m/0 m/0", moved, next)
}

func TestCrashListsOpenAndLatelyBrokenRequests(t *testing.T) {
	d := drive(roomy, 0, 0)
	ids := func() (ids []string) {
		for _, r := range d.Requests(d.now, worker(0, 0).Attempt) {
			ids = append(ids, r.ID)
		}
		return ids
	}
	var calls []*gate.Call
	for range 4 {
		calls = append(calls, d.admit())
		d.pass(time.Second)
	}
	d.serve(1)
	d.Release(d.now, d.admit(), gate.Broken) // on another worker
	d.release(calls[1])
	d.move(calls[2], gate.Broken)
	d.move(calls[3], gate.Unreachable)
	if got := ids(); !slices.Equal(got, []string{"1", "3"}) {
		t.Errorf("at once: %v", got)
	}
	d.pass(61 * time.Second)
	if got := ids(); !slices.Equal(got, []string{"1"}) {
		t.Errorf("a minute later: %v", got)
	}

	d.release(calls[0])
	d.serve(0)
	for range 10_000 {
		d.Release(d.now, d.admit(), gate.Broken)
	}
	if got := ids(); len(got) != 8192 || got[8191] != strconv.Itoa(d.sent) {
		t.Errorf("remembered %d, want the last 8192", len(got))
	}
}

func TestRetryAfterIsTheTimeToClearTheBacklog(t *testing.T) {
	for backlog, want := range map[int]time.Duration{1: time.Second, 200: 20 * time.Second, 5000: time.Minute} {
		l := roomy
		l.QueueRequests = backlog
		d := drive(l, 1, 0)
		for range 300 { // ten a second
			c := d.admit()
			d.pass(100 * time.Millisecond)
			d.release(c)
		}
		d.pass(time.Hour) // idling is not slowness
		d.admitMany(1 + backlog)
		if got := d.admit().Refusal.RetryAfter; got != want {
			t.Errorf("behind %d: got %v, want %v", backlog, got, want)
		}
		if d.pass(5 * time.Minute); backlog == 200 && d.admit().Refusal.RetryAfter != time.Minute {
			t.Error("a stall does not show")
		}
	}
}
