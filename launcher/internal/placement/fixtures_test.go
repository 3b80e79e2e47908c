package placement

import (
	"fmt"
	"strings"
	"testing"

	"launcherd/internal/fleet"
)

var (
	llama8B  = fleet.Shape{Heads: 32, KVHeads: 8, Layers: 32, HeadDim: 128, ValueBytes: 2, WeightBytes: 15 * gib, MaxLen: 8192}
	llama70B = fleet.Shape{Heads: 64, KVHeads: 8, Layers: 80, HeadDim: 128, ValueBytes: 2, WeightBytes: 130 * gib, MaxLen: 131072}
	smol     = fleet.Shape{Heads: 9, KVHeads: 3, Layers: 30, HeadDim: 64, ValueBytes: 4, WeightBytes: 513 * mib, MaxLen: 8192}
)

// host returns n clean 80 GiB cards, half on each of two NUMA nodes.
func host(n int, link func(a, b int) fleet.Link) fleet.Inventory {
	inv := fleet.Inventory{Kind: fleet.GPU}
	for a := range n {
		d := fleet.Device{Index: a, Name: "H100", Memory: 80 * gib, Free: 80*gib - 500*mib, NUMA: 2 * a / n, Links: map[int]fleet.Link{}}
		for b := range n {
			if a != b {
				d.Links[b] = link(min(a, b), max(a, b))
			}
		}
		inv.Devices = append(inv.Devices, d)
	}
	return inv
}

func switched(n int) fleet.Inventory {
	return host(n, func(int, int) fleet.Link { return fleet.NVLink(18) })
}

// bridged has NVLink between 0 and 1, 2 and 3, and so on.
func bridged(n int) fleet.Inventory {
	return host(n, func(a, b int) fleet.Link {
		switch {
		case a/2 == b/2:
			return fleet.NVLink(4)
		case 2*a/n == 2*b/n:
			return fleet.NODE
		}
		return fleet.SYS
	})
}

// crossed has NVLink between 0 and 2, and between 1 and 3.
func crossed() fleet.Inventory {
	return host(4, func(a, b int) fleet.Link {
		if b == a+2 {
			return fleet.NVLink(4)
		}
		return fleet.NODE
	})
}

func irregular(n int) fleet.Inventory {
	return host(n, func(a, b int) fleet.Link { return fleet.Link((a*a*31 + b*b*17 + a*b*7 + b) % 23) })
}

// sized returns cards with the given GiB each.
func sized(sizes ...int64) fleet.Inventory {
	inv := host(len(sizes), func(int, int) fleet.Link { return fleet.PHB })
	for i, size := range sizes {
		d := &inv.Devices[i]
		d.Name, d.Memory, d.Free, d.NUMA = fmt.Sprint("card", size), size*gib, size*gib-300*mib, 0
	}
	return inv
}

func change(inv fleet.Inventory, edit func(*fleet.Device), indexes ...int) fleet.Inventory {
	for _, i := range indexes {
		edit(&inv.Devices[i])
	}
	return inv
}

func outside(d *fleet.Device) { d.Hold = fleet.Hold{Reason: "outside CUDA_VISIBLE_DEVICES"} }
func passing(d *fleet.Device) { d.Hold = fleet.Hold{Reason: "being emptied", Passing: true} }
func inMIG(d *fleet.Device)   { d.MIG = true }
func unknown(d *fleet.Device) { d.Name, d.Memory, d.Free = "", 0, 0 }

func running(name string, bytes int64) func(*fleet.Device) {
	return func(d *fleet.Device) {
		d.Free -= bytes
		d.Processes = append(d.Processes, fleet.Process{PID: 4000, Name: name, Memory: bytes})
	}
}

type option func(*Want)

func want(name string, replicas, tensor int, options ...option) Want {
	w := Want{Model: fleet.Model{Name: name, Replicas: replicas, Parallel: fleet.Parallel{Tensor: tensor, Pipeline: 1, Data: 1, Context: 1}}}
	for _, o := range options {
		o(&w)
	}
	return w
}

func on(devices ...int) option     { return func(w *Want) { w.Model.Devices = devices } }
func memory(bytes int64) option    { return func(w *Want) { w.Model.Memory.Bytes = bytes } }
func fraction(part float64) option { return func(w *Want) { w.Model.Memory.Fraction = part } }
func shaped(s fleet.Shape) option  { return func(w *Want) { w.Shape = s } }
func flags(f fleet.Flags) option   { return func(w *Want) { w.Model.Flags = f } }
func stages(n int) option          { return func(w *Want) { w.Model.Parallel.Pipeline = n } }
func dataRanks(n int) option       { return func(w *Want) { w.Model.Parallel.Data = n } }
func utilization(u float64) option { return flags(fleet.Flags{MemoryUtilization: u}) }

func keep(model string, replica int, share float64, devices ...int) fleet.Placement {
	return fleet.Placement{Worker: fleet.WorkerID{Model: model, Replica: replica}, Devices: devices, Tensor: len(devices), Memory: share}
}

// summary writes a result as "a/0:0,1@0.5 b/0:unplaced".
func summary(r Result) string {
	var words []string
	for _, p := range r.Workers {
		word := fmt.Sprintf("%s:%s", p.Worker, fleet.JoinIndexes(p.Devices))
		if p.Memory != 0 {
			word += fmt.Sprint("@", p.Memory)
		}
		words = append(words, word)
	}
	for _, u := range r.Unplaced {
		state := "unplaced"
		switch {
		case u.Invalid:
			state = "invalid"
		case u.Passing:
			state = "waits"
		}
		words = append(words, fmt.Sprintf("%s:%s", u.Worker, state))
	}
	return strings.Join(words, " ")
}

// A promise is what Place must answer to one question.
type promise struct {
	inv    fleet.Inventory
	wants  []Want
	kept   []fleet.Placement
	result string // its summary
	reason string // part of the first reason
	warns  string // part of the only warning; with "" there is none
}

func check(t *testing.T, promises map[string]promise) {
	t.Helper()
	for name, p := range promises {
		t.Run(name, func(t *testing.T) {
			r := Place(p.inv, p.wants, p.kept)
			if got := summary(r); got != p.result {
				t.Errorf("placed %s\n  want %s", got, p.result)
			}
			if p.reason != "" && (len(r.Unplaced) == 0 || !strings.Contains(r.Unplaced[0].Reason, p.reason)) {
				t.Errorf("unplaced: %+v\nwant a reason with: %s", r.Unplaced, p.reason)
			}
			if p.warns == "" && len(r.Warnings) > 0 || p.warns != "" && (len(r.Warnings) != 1 || !strings.Contains(r.Warnings[0].Text, p.warns)) {
				t.Errorf("warnings: %+v\nwant: %q", r.Warnings, p.warns)
			}
		})
	}
}

func wants(list ...Want) []Want                      { return list }
func kept(list ...fleet.Placement) []fleet.Placement { return list }
