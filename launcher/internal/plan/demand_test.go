package plan

import (
	"strings"
	"testing"
	"time"

	"launcherd/internal/fleet"
)

func onDemand(name string, tensor int) Model {
	m := model(name, 1, tensor)
	m.OnDemand, m.IdleTimeout = true, 10*time.Minute
	return m
}

func (w world) use(name string, usage fleet.Usage) {
	w.Wanted.Models[w.Wanted.Index(name)].Observe(usage, w.Now)
}

// request has one request for a model wait, be served and end.
func (w world) request(name string) {
	w.use(name, fleet.Usage{Queued: 1})
	w.Run()
	w.use(name, fleet.Usage{LastUsed: w.Now})
}

func TestB9AModelIsIdleFromTheEndOfItsLastRequest(t *testing.T) {
	w := newWorld(1, onDemand("m", 1))
	w.expect(t)
	w.request("m")
	w.use("m", fleet.Usage{InFlight: 1})
	w.pass(time.Hour)
	w.expect(t)
	w.use("m", fleet.Usage{LastUsed: w.Now})
	w.pass(10*time.Minute - time.Second)
	w.expect(t)
	w.Now = w.Plan.Wake
	w.expect(t, "unload m", "drain m/0", "stop m/0")
}

func TestTheLeastRecentlyUsedModelMakesRoom(t *testing.T) {
	w := newWorld(2, onDemand("a", 1), onDemand("b", 1), onDemand("c", 1))
	for _, name := range []string{"a", "b", "a"} {
		w.request(name)
		w.pass(time.Minute)
	}
	w.use("c", fleet.Usage{Queued: 1})
	w.expect(t, "unload b", "drain b/0", "stop b/0")
	w.exit(w.worker("b", 0))
	w.expect(t, "forget b/0", "load c", "start c/0")
}

func TestAModelKeepsItsPlaceInLineWhileItsClientTriesAgain(t *testing.T) {
	for gap, next := range map[time.Duration][]string{time.Second: {"forget a/0", "load b", "start b/0"}, retryGap: {"load a", "start a/0"}} {
		w := newWorld(1, onDemand("a", 1), onDemand("b", 1))
		w.request("a")
		w.pass(time.Minute)
		w.use("b", fleet.Usage{Queued: 1})
		w.expect(t, "unload a", "drain a/0", "stop a/0")
		w.Now = w.Now.Add(gap)
		w.use("a", fleet.Usage{Queued: 1})
		w.use("b", fleet.Usage{})
		w.exit(w.worker("a", 0))
		w.expect(t, next...)
	}
}

func TestAModelThatAlwaysRunsIsNotEvicted(t *testing.T) {
	w := newWorld(1, model("always", 1, 1), onDemand("m", 1))
	w.Run()
	w.use("m", fleet.Usage{Queued: 1})
	w.expect(t)
	if wait := w.Plan.Waits[Key{ID: fleet.WorkerID{Model: "m"}}]; !wait.Blocked {
		t.Errorf("its requests would wait for ever: %+v", wait)
	}
}

func TestBusyModelsTakeEvenTurnsAndServeForMostOfTheTime(t *testing.T) {
	const load, total = time.Minute, 3 * time.Hour
	w := newWorld(2, onDemand("small", 1), onDemand("other", 1), onDemand("large", 2))
	served := map[string]time.Duration{}
	for end := w.Now.Add(total); w.Now.Before(end); w.pass(10 * time.Second) {
		for _, m := range w.Wanted.Models {
			w.use(m.Name, fleet.Usage{Queued: 1, LastUsed: w.Now})
		}
		for _, worker := range w.Workers {
			switch {
			case worker.Phase == fleet.Starting && w.Now.Sub(worker.Since) >= load:
				w.ready(worker)
				worker.LoadTime = load
			case worker.Phase == fleet.Stopping:
				w.exit(worker)
			case worker.Phase == fleet.Ready:
				served[worker.ID().Model] += 10 * time.Second
			}
		}
		w.settle()
	}
	for _, m := range w.Wanted.Models { // the small ones run side by side, so a half is the most that any can have
		if share := served[m.Name].Seconds() / total.Seconds(); share < 0.3 {
			t.Errorf("%s served for %.0f%% of the time", m.Name, 100*share)
		}
	}
}

// layout lists each worker with its devices.
func (w world) layout() string {
	var places []string
	for _, worker := range w.Workers {
		places = append(places, worker.ID().String()+":"+fleet.JoinIndexes(worker.Placement.Devices))
	}
	return strings.Join(places, " ")
}

func (w world) expectLayout(t *testing.T, want string) {
	t.Helper()
	if w.Run(); w.layout() != want {
		t.Fatalf("the workers are %s, want %s", w.layout(), want)
	}
}

func TestAFillBorrowsTheGPUsOfAModelThatIsNotLoaded(t *testing.T) {
	m := onDemand("m", 2)
	m.Devices = []int{0, 1}
	w := newWorld(3, model("fill", fleet.Fill, 1), m)
	w.expectLayout(t, "fill/0:2 fill/1:0 fill/2:1")
	w.request("m")
	w.expectLayout(t, "fill/0:2 m/0:0,1")
	w.pass(m.IdleTimeout)
	w.expectLayout(t, "fill/0:2 fill/1:0 fill/2:1")
}

func TestEveryReplicaGetsItsGPUsBackFromAFill(t *testing.T) {
	m := onDemand("m", 1)
	m.Replicas = 2
	w := newWorld(5, model("fill", fleet.Fill, 2), m)
	w.expectLayout(t, "fill/0:2,3 fill/1:0,1")
	w.request("m") // which finds one GPU free
	w.expectLayout(t, "fill/0:2,3 m/0:4 m/1:0")
}

func TestAFillGivesBackWhicheverWorkerIsInTheWay(t *testing.T) {
	w := newWorld(2, model("fill", fleet.Fill, 1))
	w.expectLayout(t, "fill/0:0 fill/1:1")
	m := onDemand("m", 1)
	m.Devices = []int{0}
	w.Wanted.Models = append(w.Wanted.Models, m)
	w.request("m")
	w.expectLayout(t, "fill/1:1 m/0:0")
}

func TestAFillLeavesItsShareToAModelThatIsNotLoaded(t *testing.T) {
	m := onDemand("m", 1)
	m.Memory.Fraction = 0.2
	w := newWorld(1, model("fill", fleet.Fill, 1), m)
	w.Run()
	w.use("m", fleet.Usage{Queued: 1})
	w.expect(t, "load m", "start m/0")
}

func TestOnDemandModelsDoNotOustEachOtherWhileAFillHasTheirGPUs(t *testing.T) {
	w := newWorld(3, model("fill", fleet.Fill, 1), onDemand("a", 1), onDemand("b", 1))
	w.Run()
	for _, name := range []string{"a", "b", "a", "b"} {
		w.request(name)
		w.pass(time.Minute)
	}
	if w.worker("a", 0) == nil || w.worker("b", 0) == nil || len(w.Workers) != 3 {
		t.Errorf("the workers are %s", w.layout())
	}
}

func TestAnOnDemandFillGivesBackWhatItBorrowedAndServesOn(t *testing.T) {
	fill := onDemand("fill", 1)
	fill.Replicas = fleet.Fill
	w := newWorld(3, fill, onDemand("m", 1))
	w.request("fill")
	w.pass(time.Minute)
	w.use("fill", fleet.Usage{InFlight: 1})
	w.use("m", fleet.Usage{Queued: 1})
	w.expect(t, "evict fill/2", "drain fill/2", "stop fill/2")
}
