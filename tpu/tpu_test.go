package tpu_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/fleet"
	"launcherd/internal/tputest"
	"launcherd/tpu"
)

func scan(t *testing.T, h tputest.Host) fleet.Inventory {
	t.Helper()
	inv, found := tpu.Scan(h.Sysfs())
	if err := tpu.Check(inv); !found || inv.Kind != fleet.TPU || err != nil {
		t.Fatalf("found %+v, of which Check says %v", inv, err)
	}
	return inv
}

func hostOf(t *testing.T, generation string, chips int) tputest.Host {
	return tputest.NewHost(t, t.TempDir()).AddChips(generation, chips)
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func texts(env fleet.Env) map[string]string {
	plain := map[string]string{}
	for name, value := range env {
		plain[name] = value.String()
	}
	return plain
}

func TestEachGenerationIsFoundInPCIOrder(t *testing.T) {
	for _, c := range []struct {
		generation  string
		chips       int
		last, cloud string
	}{
		{"v4", 4, "3 TPU v4 0000:00:0b.0 32GiB ranks=1 numa=1 [accel3]", "v4-8"},
		{"v5e", 1, "0 TPU v5e 0000:00:08.0 16GiB ranks=1 numa=0 [vfio/40]", "v5litepod-1"},
		{"v5e", 8, "7 TPU v5e 0000:00:0f.0 16GiB ranks=1 numa=1 [vfio/26]", "v5litepod-8"},
		{"v5p", 4, "3 TPU v5p 0000:00:0b.0 95GiB ranks=1 numa=1 [vfio/34]", "v5p-8"},
		{"v6e", 4, "3 TPU v6e 0000:00:0b.0 32GiB ranks=1 numa=1 [vfio/34]", "v6e-4"},
		{"v7x", 4, "3 TPU v7x 0000:00:0b.0 192GiB ranks=2 numa=1 [vfio/34 vfio/33]", "tpu7x-8"},
	} {
		h := hostOf(t, c.generation, c.chips)
		inv := scan(t, h)
		d := inv.Devices[len(inv.Devices)-1]
		got := fmt.Sprintf("%d %s %s %dGiB ranks=%d numa=%d %v", d.Index, d.Name, d.BusID, d.Free>>30, d.Ranks, d.NUMA, d.Files)
		equal(t, strings.ReplaceAll(got, h.File("")+"/", ""), c.last)
		equal(t, tpu.Env(inv, nil, nil, nil).Get("TPU_ACCELERATOR_TYPE"), c.cloud)
	}
}

func TestOtherDevicesAreNoTPUs(t *testing.T) {
	for name, add := range map[string]func(tputest.Host){
		"only a vfio device":                   func(tputest.Host) {},
		"another vendor's with a TPU's number": func(h tputest.Host) { h.AddFunction("0000:01:00.0", "0x1da3", "0x0063", 0, 7) },
		"half a v7x":                           func(h tputest.Host) { h.AddFunction("0000:01:00.1", "0x1ae0", "0x0076", 0, 7) },
		"a TPU v3":                             func(h tputest.Host) { h.AddFunction("0000:01:00.0", "0x1ae0", "0x0027", 0, 7) },
		"no PCI bus":                           func(h tputest.Host) { os.RemoveAll(h.Sysfs()) },
		"an NVIDIA card with an accel file": func(h tputest.Host) {
			h.AddFunction("0000:01:00.0", "0x10de", "0x2330", 0, 7)
			equal(t, os.WriteFile(h.File("accel0"), nil, 0o644), nil)
		},
	} {
		h := tputest.NewHost(t, t.TempDir())
		add(h)
		if inv, found := tpu.Scan(h.Sysfs()); found {
			t.Errorf("%s: found %+v", name, inv)
		}
	}
}

func TestAChipIsHeldByWhoeverHasOneOfItsFilesOpen(t *testing.T) {
	for generation, file := range map[string]string{"v4": "accel2", "v6e": "vfio/36", "v7x": "vfio/35"} {
		h := hostOf(t, generation, 4)
		open, err := os.Open(h.File(file))
		equal(t, err, nil)
		for _, d := range scan(t, h).Devices {
			if d.Index == 2 {
				equal(t, d.Processes, []fleet.Process{{PID: os.Getpid(), Name: "tpu.test", Memory: d.Memory}})
			}
			equal(t, d.Free == 0, d.Index == 2)
		}
		open.Close()
		equal(t, scan(t, h).Devices[2].Processes, nil)
	}
}

func TestAWorkerOnTheWholeHostIsOnlyToldWhatTheHostIs(t *testing.T) {
	inv := scan(t, hostOf(t, "v5p", 4))
	equal(t, texts(tpu.Env(inv, []int{0, 1, 2, 3}, nil, nil)), map[string]string{
		"TPU_SKIP_MDS_QUERY": "1", "TPU_ACCELERATOR_TYPE": "v5p-8", "TPU_NAME": "localhost", "TPU_WORKER_ID": "0", "TPU_WORKER_HOSTNAMES": "localhost",
		"TPU_CHIPS_PER_HOST_BOUNDS": "2,2,1", "TPU_HOST_BOUNDS": "1,1,1", "JAX_PLATFORMS": "tpu,cpu",
	})
	slice := tpu.Env(inv, []int{0, 1, 2, 3}, fleet.Env{"TPU_HOST_BOUNDS": {Text: "1,1,2"}, "TPU_NAME": {}}, fleet.Env{"TPU_WORKER_ID": {Text: "1"}})
	equal(t, []string{slice.Get("TPU_HOST_BOUNDS"), slice.Get("TPU_WORKER_ID"), slice.Get("TPU_NAME")}, []string{"", "", "localhost"})
}

func TestAWorkerOnPartOfTheHostHasItsOwnShapeAndPorts(t *testing.T) {
	inv, inherited := scan(t, hostOf(t, "v6e", 8)), fleet.Env{"TPU_CHIPS_PER_HOST_BOUNDS": {Text: "2,4,1"}, "TPU_HOST_BOUNDS": {Text: "2,1,1"}}
	for _, c := range []struct {
		chips []int
		own   fleet.Env
		want  string
	}{
		{[]int{3}, nil, "3 1,1,1 1,1,1 1,1,1 1,1,1 8479 localhost:8479 0 8434"},
		{[]int{0, 1}, nil, "0,1 1,2,1 1,2,1 1,1,1 1,1,1 8476 localhost:8476 0 8431"},
		{[]int{4, 5, 6, 7}, nil, "4,5,6,7 2,2,1 2,2,1 1,1,1 1,1,1 8480 localhost:8480 0 8435"},
		{[]int{4, 5, 6, 7}, fleet.Env{"TPU_CHIPS_PER_PROCESS_BOUNDS": {Text: "1,4,1"}}, "4,5,6,7 1,4,1 1,4,1 1,1,1 1,1,1 8480 localhost:8480 0 8435"},
	} {
		const names = "$TPU_VISIBLE_CHIPS $TPU_CHIPS_PER_PROCESS_BOUNDS $TPU_CHIPS_PER_HOST_BOUNDS $TPU_PROCESS_BOUNDS $TPU_HOST_BOUNDS " +
			"$TPU_PROCESS_PORT $TPU_PROCESS_ADDRESSES $CLOUD_TPU_TASK_ID $TPU_RUNTIME_METRICS_PORTS"
		equal(t, os.Expand(names, tpu.Env(inv, c.chips, inherited, c.own).Get), c.want)
	}
}

func TestAnInheritedListHoldsTheOtherChips(t *testing.T) {
	inv := scan(t, hostOf(t, "v6e", 4))
	for visible, want := range map[string][]int{"2,3": {2, 3}, "1, 0 ,": {0, 1}, "": {0, 1, 2, 3}, "4": nil, "-1": nil, "all": nil} {
		restricted, err := tpu.Restrict(inv, visible)
		var usable []int
		for _, d := range restricted.Devices {
			if d.Hold.Reason == "" {
				usable = append(usable, d.Index)
			}
		}
		if !slices.Equal(usable, want) || (err != nil) != (want == nil) {
			t.Errorf("%q leaves %v, %v; want %v", visible, usable, err, want)
		}
	}
}

func TestASavedHostMustBeOneThatCouldExist(t *testing.T) {
	for words, chips := range map[string][]fleet.Device{
		"use one of TPU v4, TPU v5e": {{Name: "v6e"}},
		"a host has one kind":        {{Name: "TPU v6e"}, {Index: 1, Name: "TPU v4"}},
		"there is no chip 0":         {{Index: 1, Name: "TPU v6e"}},
		`give it "ranks": 2`:         {{Name: "TPU v7x"}},
	} {
		if err := tpu.Check(fleet.Inventory{Devices: chips}); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}
