package placement

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"launcherd/gpu"
	"launcherd/internal/fleet"
)

// merit ranks an assignment as docs/placement.md words it, sharing nothing with
// the search. A greater merit is better.
func merit(inv fleet.Inventory, groups [][]int) []int {
	var weakest []int
	var nodes, sum int
	for _, g := range groups {
		var links []int
		numa := map[int]bool{}
		for i, a := range g {
			numa[inv.Devices[a].NUMA] = true
			for _, b := range g[:i] {
				link := int(inv.Devices[a].Links[b])
				links, sum = append(links, link), sum+link
			}
		}
		if nodes += len(numa); len(g) > 1 {
			weakest = append(weakest, slices.Min(links))
		}
	}
	slices.Sort(weakest)

	var left []int
	used := slices.Concat(groups...)
	for a, da := range inv.Devices {
		for b, db := range inv.Devices[:a] {
			if slices.Contains(used, a) || slices.Contains(used, b) {
				continue
			}
			if left = append(left, 2*int(da.Links[b])); da.NUMA == db.NUMA {
				left[len(left)-1]++
			}
		}
	}
	slices.Sort(left)
	slices.Reverse(left)
	return slices.Concat(weakest, []int{-nodes, sum}, left)
}

// bestMerit tries every way to deal the GPUs out to groups of the given sizes.
func bestMerit(inv fleet.Inventory, sizes []int) (best []int) {
	groups := make([][]int, len(sizes))
	var deal func(gpu, places int)
	deal = func(gpu, places int) {
		if places == 0 {
			if m := merit(inv, groups); slices.Compare(m, best) > 0 {
				best = m
			}
			return
		}
		if len(inv.Devices)-gpu > places {
			deal(gpu+1, places)
		}
		for i, g := range groups {
			swappable := i > 0 && sizes[i-1] == sizes[i] && len(groups[i-1]) == 0
			if len(g) < sizes[i] && !swappable {
				groups[i] = append(g, gpu)
				deal(gpu+1, places-1)
				groups[i] = g
			}
		}
	}
	places := 0
	for _, size := range sizes {
		places += size
	}
	deal(0, places)
	return best
}

func groupsOf(r Result) (groups [][]int) {
	for _, p := range r.Workers {
		groups = append(groups, p.Devices)
	}
	return groups
}

func oneModelEach(sizes []int) (list []Want) {
	for i, size := range sizes {
		list = append(list, want(fmt.Sprint("m", i), 1, size))
	}
	return list
}

func checkIsBest(t rapid.TB, inv fleet.Inventory, list []Want, sizes []int) {
	r := Place(inv, list, nil)
	got, best := merit(inv, groupsOf(r)), bestMerit(inv, sizes)
	if len(r.Workers) != len(sizes) || !slices.Equal(got, best) {
		t.Errorf("sizes %v: %s has merit %v, and the best is %v", sizes, summary(r), got, best)
	}
}

// mixes returns every ascending list of sizes, from least up, that fits in n GPUs.
func mixes(n, least int) (all [][]int) {
	for size := least; size <= n; size++ {
		all = append(all, []int{size})
		for _, rest := range mixes(n-size, size) {
			all = append(all, append([]int{size}, rest...))
		}
	}
	return all
}

const tables = "../../../../shared/hardware/topologies"

func readTable(t *testing.T, name string) fleet.Inventory {
	t.Helper()
	if _, err := os.Stat(tables); err != nil {
		t.Skip("the real topology tables are not beside the repository")
	}
	inv, err := gpu.ReadTopology(filepath.Join(tables, name))
	if err != nil {
		t.Fatal(err)
	}
	return inv
}

func TestRealTablesEqualAnExhaustiveSearch(t *testing.T) {
	readTable(t, "single-gpu.txt")
	paths, err := filepath.Glob(tables + "/*.txt")
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range paths {
		if strings.Contains(path, "incomplete") {
			continue
		}
		t.Run(filepath.Base(path), func(t *testing.T) {
			inv := readTable(t, filepath.Base(path))
			n := len(inv.Devices)
			for _, sizes := range mixes(n, 1) {
				checkIsBest(t, inv, oneModelEach(sizes), sizes)
				if size := sizes[0]; size == sizes[len(sizes)-1] {
					checkIsBest(t, inv, wants(want("a", len(sizes), size)), sizes)
				}
			}
			for size := 1; size <= n; size++ {
				checkIsBest(t, inv, wants(want("a", fill, size)), slices.Repeat([]int{size}, n/size))
			}
		})
	}
}

func TestRealTablesGiveTheKnownGroups(t *testing.T) {
	const halves = "0123 4567"
	// Where several pairings tie, any that stays inside each half will do.
	for name, known := range map[string]struct{ pairs, fours string }{
		"h100-8x-nvswitch":           {"any", halves},
		"a100-8x-nvswitch":           {"any", halves},
		"dgx-8x-glued-cells":         {"any", halves},
		"rtx4090-8x-all-sys":         {"any", halves},
		"h100-4x-direct-mesh":        {"any", "0123"},
		"a100-4x-numa-range":         {"any", "0123"},
		"dgx1-8x-cube-mesh":          {"03 12 47 56", halves},
		"a100-4x-one-bridge":         {"01 23", "0123"},
		"rtx3090-4x-crossed-bridges": {"02 13", "0123"},
		"h100nvl-3x":                 {"01", ""},
		"l40s-4x-dual-socket":        {"01 23", "0123"},
		"rtxpro6000-8x-ansi":         {"01 23 45 67", halves},
		"rtx4090-6x-markdown":        {"01 25 34", "0134"},
		"nv12-2x-blank-affinity":     {"01", ""},
		"single-gpu":                 {"", ""},
	} {
		inv := readTable(t, name+".txt")
		for size, expected := range map[int]string{2: known.pairs, 4: known.fours} {
			var words []string
			split := false
			for _, g := range groupsOf(Place(inv, wants(want("a", fill, size)), nil)) {
				words = append(words, strings.ReplaceAll(fleet.JoinIndexes(g), ",", ""))
				split = split || g[0]/4 != g[1]/4
			}
			slices.Sort(words)
			if got := strings.Join(words, " "); got != expected && (expected != "any" || split || len(words) != len(inv.Devices)/2) {
				t.Errorf("%s at TP=%d: %q, want %q", name, size, got, expected)
			}
		}
	}
	if got := summary(Place(readTable(t, "h100nvl-3x.txt"), wants(want("a", 1, 1)), nil)); got != "a/0:2" {
		t.Errorf("one worker on h100nvl-3x: %s, want it on the GPU without NVLink", got)
	}
}

func TestRandomNodesEqualAnExhaustiveSearch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(1, 8).Draw(t, "GPUs")
		inv := drawLinks(t, n)
		sizes := rapid.Permutation(rapid.SampledFrom(mixes(n, 1)).Draw(t, "sizes")).Draw(t, "order")
		checkIsBest(t, inv, oneModelEach(sizes), sizes)
	})
}

func drawLinks(t *rapid.T, n int) fleet.Inventory {
	links := rapid.SliceOfN(rapid.IntRange(0, 7), n*n, n*n).Draw(t, "links")
	inv := host(n, func(a, b int) fleet.Link { return fleet.Link(links[a*n+b]) })
	for i := range inv.Devices {
		inv.Devices[i].NUMA = rapid.IntRange(fleet.UnknownNUMA, 1).Draw(t, "NUMA")
	}
	return inv
}

func TestLargeRegularNodesGetTheObviousGroups(t *testing.T) {
	for _, n := range []int{16, 32, 64} {
		for _, size := range []int{2, 8} {
			inv := bridged(n)
			groups := groupsOf(Place(inv, wants(want("a", fill, size)), nil))
			if len(groups) != n/size {
				t.Errorf("%d GPUs at TP=%d: %d workers", n, size, len(groups))
			}
			for _, g := range groups {
				for _, gpu := range g {
					if !slices.Contains(g, gpu^1) || inv.Devices[gpu].NUMA != inv.Devices[g[0]].NUMA {
						t.Errorf("%d GPUs: %v splits a bridge or spans sockets", n, g)
					}
				}
			}
		}
	}
}

func BenchmarkPlace(b *testing.B) {
	loads := []struct {
		name  string
		wants []Want
	}{
		{"TP1", wants(want("a", fill, 1))},
		{"TP2", wants(want("a", fill, 2))},
		{"TP4", wants(want("a", fill, 4))},
		{"TP8", wants(want("a", fill, 8))},
		{"oneTP8", wants(want("a", 1, 8))},
		{"TP2xPP8", wants(want("a", 1, 2, stages(8)))},
		{"mixed", oneModelEach([]int{1, 2, 1, 4, 2, 4, 1})},
		{"mixed556", oneModelEach([]int{5, 5, 6})},
		{"mixed2444", oneModelEach([]int{2, 4, 4, 4})},
		{"shared", wants(want("a", fill, 4), want("b", fill, 1, fraction(0.1)), want("c", 2, 2, fraction(0.8)))},
	}
	for _, n := range []int{16, 64} {
		for i, inv := range []fleet.Inventory{switched(n), bridged(n), irregular(n)} {
			for _, load := range loads {
				b.Run(fmt.Sprintf("%d/%s/%s", n, []string{"switched", "bridged", "irregular"}[i], load.name), func(b *testing.B) {
					for b.Loop() {
						Place(inv, load.wants, nil)
					}
				})
			}
		}
	}
}

func BenchmarkPlaceWithNothingNew(b *testing.B) {
	inv, list := switched(16), wants(want("a", fill, 2), want("b", 1, 1, memory(6*gib)))
	workers := Place(inv, list, nil).Workers
	for b.Loop() {
		Place(inv, list, workers)
	}
}
