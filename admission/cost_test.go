package admission_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"launcherd/admission"
	"launcherd/internal/fleet"
)

func BenchmarkTicket(b *testing.B) {
	g := newGate(1, 0)
	b.ReportAllocs()
	for b.Loop() {
		ticket := admit(b, g)
		ticket.FirstToken()
		ticket.Charge(100, 10)
		ticket.Release(admission.Served)
	}
}

func BenchmarkFirstTokenWhileOthersWait(b *testing.B) {
	g := newGate(1, 0, 1, 2, 3, 4, 5, 6, 7)
	defer g.Close()
	ticket := admit(b, g)
	go g.Admit(context.Background(), fleet.Request{}) //nolint:errcheck // it is refused at the end
	for g.Usage().Queued == 0 {
		time.Sleep(time.Millisecond)
	}
	for b.Loop() {
		ticket.FirstToken()
	}
}

func TestAStreamsPassageAllocatesOnlyItsTicket(t *testing.T) {
	g := newGate(1, 0)
	if got := testing.AllocsPerRun(100, func() {
		ticket := admit(t, g)
		ticket.FirstToken()
		ticket.Release(admission.Served)
	}); got > 1 {
		t.Errorf("%v allocations", got)
	}
}

func TestAFirstTokenLetsInOneWhomThePrefillLimitHeldAndTheNextStillExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := newGate(8, 0), time.Now()
		g.SetKnobs(fleet.Knobs{PrefillLimit: 100})
		long := fleet.Request{Tokens: 100, Streams: true}
		first, err := g.Admit(t.Context(), long)
		if err != nil {
			t.Fatal(err)
		}
		verdicts := make(chan error, 2)
		for range 2 {
			go func() { _, err := g.Admit(t.Context(), long); verdicts <- err }()
			time.Sleep(time.Second)
		}
		first.FirstToken()
		if err := <-verdicts; err != nil || time.Since(began) != 2*time.Second {
			t.Errorf("the second got %v after %v", err, time.Since(began))
		}
		if err := <-verdicts; reason(err) != admission.WaitExpired || time.Since(began) != time.Second+maxWait {
			t.Errorf("the third got %v after %v", err, time.Since(began))
		}
	})
}
