package placement

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"launcherd/internal/fleet"
)

// TestMain seeds the property tests. The command line overrides both flags.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "500"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func drawNode(t *rapid.T) fleet.Inventory {
	inv := drawLinks(t, rapid.SampledFrom([]int{1, 2, 3, 4, 6, 8, 20}).Draw(t, "GPUs"))
	plain := func(*fleet.Device) {}
	small := func(d *fleet.Device) { d.Name, d.Memory, d.Free = "small", 24*gib, 24*gib-300*mib }
	unified := func(d *fleet.Device) { d.Unified = true }
	kinds := []func(*fleet.Device){plain, plain, plain, plain, small, small, unified, inMIG}
	states := []func(*fleet.Device){plain, plain, plain, plain, outside, passing, running("Xorg", 3*gib), running("python", 20*gib)}
	for i := range inv.Devices {
		change(inv, kinds[rapid.IntRange(0, len(kinds)-1).Draw(t, "kind")], i)
		change(inv, states[rapid.IntRange(0, len(states)-1).Draw(t, "state")], i)
	}
	return inv
}

func drawWants(t *rapid.T, inv fleet.Inventory) (list []Want) {
	shares := []option{fraction(0), fraction(0), fraction(0), fraction(0.1), fraction(0.45), fraction(0.9), memory(6 * gib), memory(30 * gib), utilization(0.5)}
	for i := range rapid.IntRange(1, 5).Draw(t, "models") {
		w := want(fmt.Sprint("m", i),
			rapid.SampledFrom([]int{1, 2, 3, fill}).Draw(t, "replicas"),
			rapid.SampledFrom([]int{1, 1, 2, 4, auto}).Draw(t, "tensor"),
			stages(rapid.SampledFrom([]int{1, 1, 1, 2}).Draw(t, "stages")),
			shaped(rapid.SampledFrom([]fleet.Shape{{}, {}, llama8B, llama70B, smol}).Draw(t, "shape")),
			shares[rapid.IntRange(0, len(shares)-1).Draw(t, "share")])
		if rapid.IntRange(0, 3).Draw(t, "pinned") == 3 {
			w.Model.Devices = rapid.SliceOfNDistinct(rapid.IntRange(0, len(inv.Devices)-1), 1, min(4, len(inv.Devices)), rapid.ID).Draw(t, "devices")
		}
		list = append(list, w)
	}
	return list
}

func modelOf(list []Want, p fleet.Placement) fleet.Model {
	return list[slices.IndexFunc(list, func(w Want) bool { return w.Model.Name == p.Worker.Model })].Model
}

// checkSafe checks a result against the node as it was before any worker started.
func checkSafe(t *rapid.T, inv fleet.Inventory, list []Want, r Result) {
	shares, owners, tenants := map[int]float64{}, map[int]int{}, map[int]int{}
	for _, p := range r.Workers {
		m := modelOf(list, p)
		if len(p.Devices) != m.Parallel.Devices(p.Tensor) || len(distinct(slices.Clone(p.Devices))) != len(p.Devices) {
			t.Fatalf("%+v has the wrong number of GPUs", p)
		}
		named := len(m.Devices) == len(p.Devices)
		if named && !slices.Equal(m.Devices, p.Devices) || m.Flags.MemoryUtilization > 0 && p.Memory > 0 {
			t.Fatalf("%+v overrides the operator", p)
		}
		for _, i := range p.Devices {
			d := inv.Devices[i]
			switch {
			case d.Hold.Reason != "", d.MIG && len(p.Devices) > 1, m.Devices != nil && !slices.Contains(m.Devices, i):
				t.Fatalf("%+v may not use GPU %d", p, i)
			case !named && d.Name != inv.Devices[p.Devices[0]].Name:
				t.Fatalf("%+v has unlike cards", p)
			case Needs(d, m, p) < m.Memory.Bytes, p.Memory < m.Memory.Fraction, d.Unified && p.Memory+m.Flags.MemoryUtilization == 0:
				t.Fatalf("%+v lacks its share", p)
			}
			shares[i] += cmp.Or(p.Memory, m.Flags.MemoryUtilization, 0.92)
			if tenants[i]++; m.Memory == (fleet.Share{}) {
				owners[i]++
			}
		}
	}
	for i, d := range inv.Devices {
		if owners[i] > 1 || int64(shares[i]*float64(d.Memory))+int64(tenants[i])*400*mib > d.Free {
			t.Fatalf("GPU %d is overbooked: %s", i, summary(r))
		}
	}
}

// checkComplete checks that each wanted worker is either placed or explained, once.
func checkComplete(t *rapid.T, list []Want, r Result) {
	seen := map[fleet.WorkerID]int{}
	for _, p := range r.Workers {
		seen[p.Worker]++
	}
	for _, u := range r.Unplaced {
		seen[u.Worker]++
	}
	for _, w := range list {
		for replica := range max(1, w.Model.Replicas) {
			if id := (fleet.WorkerID{Model: w.Model.Name, Replica: replica}); seen[id] != 1 {
				t.Fatalf("%s appears %d times in %s", id, seen[id], summary(r))
			}
		}
	}
}

func TestPlacementIsSafeDeterministicAndStable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		inv := drawNode(t)
		list := drawWants(t, inv)
		r := Place(inv, list, nil)
		checkSafe(t, inv, list, r)
		checkComplete(t, list, r)
		unlike := slices.ContainsFunc(inv.Devices, func(d fleet.Device) bool { return d.Name != inv.Devices[0].Name })
		for _, u := range r.Unplaced {
			if strings.HasSuffix(u.Reason, " ") || !unlike && strings.Contains(u.Reason, "equal") {
				t.Fatalf("no mend, or a wrong one: %s", u.Reason)
			}
		}
		for _, kept := range [][]fleet.Placement{nil, r.Workers} {
			if again := Place(inv, list, kept); !reflect.DeepEqual(again, r) {
				t.Fatalf("with %d kept:\n%+v\nbecame\n%+v", len(kept), r, again)
			}
		}
	})
}

func TestLaterModelsAreSafeHoweverMuchIsLoaded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		inv := drawNode(t)
		list := drawWants(t, inv)
		first := Place(inv, list[:rapid.IntRange(1, len(list)).Draw(t, "early")], nil).Workers

		loaded := inv
		loaded.Devices = slices.Clone(inv.Devices)
		for _, p := range first {
			progress := rapid.SampledFrom([]float64{0, 0.5, 1}).Draw(t, "progress")
			for _, i := range p.Devices {
				change(loaded, running("vllm", part(Needs(inv.Devices[i], modelOf(list, p), p), progress)), i)
			}
		}
		r := Place(loaded, list, first)
		checkSafe(t, inv, list, r)
		checkComplete(t, list, r)
		for _, p := range first {
			if !slices.ContainsFunc(r.Workers, func(q fleet.Placement) bool { return reflect.DeepEqual(p, q) }) {
				t.Fatalf("%+v was not kept: %s", p, summary(r))
			}
		}
	})
}

func TestWaitingWorkersStartWhenTheHoldsEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		inv := drawNode(t)
		list := drawWants(t, inv)[:1]
		before := Place(inv, list, nil)
		for i, d := range inv.Devices {
			if d.Hold.Passing {
				inv.Devices[i].Hold, inv.Devices[i].Free, inv.Devices[i].Processes = fleet.Hold{}, d.Memory, nil
			}
		}
		after := Place(inv, list, before.Workers)
		for _, u := range before.Unplaced {
			placed := slices.ContainsFunc(after.Workers, func(p fleet.Placement) bool { return p.Worker == u.Worker })
			if placed != u.Passing {
				t.Fatalf("%s\nbecame\n%s", summary(before), summary(after))
			}
		}
	})
}
