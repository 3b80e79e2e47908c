package nvmlprobe_test

import (
	"context"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"launcherd/gpu"
	"launcherd/internal/fleet"
	"launcherd/internal/nvmlprobe"
	"launcherd/internal/nvmlprobe/nvmltest"
)

// TestMain lets the test binary stand in for "launcherd probe" and "launcherd watch".
func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "probe" {
		if err := nvmlprobe.Run(os.Stdout); err != nil {
			panic(err)
		}
		return
	}
	if len(os.Args) > 2 && os.Args[1] == "watch" {
		if err := nvmlprobe.Watch(os.Args[2:], os.Stdin, os.Stdout); err != nil {
			log.Fatal(err)
		}
		return
	}
	m.Run()
}

type cards = map[int]nvmltest.Card

// A rig probes a fake library through the real binding, in a real child.
type rig struct {
	*gpu.Prober
	t     *testing.T
	knobs string
}

func newRig(t *testing.T, library string) rig {
	r := rig{gpu.NewProber(os.Args[0], "probe"), t, filepath.Join(t.TempDir(), "nvml")}
	t.Setenv("LD_LIBRARY_PATH", library)
	t.Setenv("FAKE_NVML", r.knobs)
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	return r
}

func (r rig) probe(n nvmltest.Node) fleet.Inventory {
	r.t.Helper()
	n.Write(r.t, r.knobs)
	inv, err := r.Probe(r.t.Context())
	if err != nil {
		r.t.Fatal(err)
	}
	return inv
}

func (r rig) wantError(ctx context.Context, n nvmltest.Node, want string) {
	r.t.Helper()
	n.Write(r.t, r.knobs)
	if _, err := r.Probe(ctx); err == nil || !strings.Contains(err.Error(), want) {
		r.t.Errorf("got %v, want an error with %q", err, want)
	}
}

func equal[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// matrix writes the links as nvidia-smi does, with X where there is none.
func matrix(inv fleet.Inventory) []string {
	var rows []string
	for _, d := range inv.Devices {
		var cells []string
		for _, peer := range inv.Devices {
			cell := "X"
			if link, ok := d.Links[peer.Index]; ok {
				cell = link.String()
			}
			cells = append(cells, cell)
		}
		rows = append(rows, strings.Join(cells, " "))
	}
	return rows
}

func TestInventoryIsReadThroughTheRealBinding(t *testing.T) {
	got := newRig(t, nvmltest.Build(t)).probe(nvmltest.Node{GPUs: 2, CUDA: 12080, ReversedMinors: true, Cards: cards{
		0: {UsedMiB: 1024, PID: 41, Process: "/usr/bin/python3 train.py --token=s3cret"},
		1: {Name: "Small GPU", MemoryMiB: 24 << 10, PID: 42, Process: "/usr/lib/xorg/Xorg\x1b[2J", GraphicsOnly: true},
	}})
	got.Devices[0].Readings, got.Devices[1].Readings = nil, nil // which have their own tests
	equal(t, fleet.Inventory{Version: 1, Kind: fleet.GPU, Driver: "580.95.05", CUDA: "12.8", Devices: []fleet.Device{{
		Index: 0, UUID: nvmltest.UUID(0), Name: "Fake GPU", BusID: "00000000:10:00.0", Minor: new(1), Capability: "9.0",
		Memory: 80 << 30, Free: 79 << 30, NUMA: 0, Links: map[int]fleet.Link{1: fleet.SYS},
		Processes: []fleet.Process{{PID: 41, Name: "python3", Memory: 1 << 30}},
	}, {
		Index: 1, UUID: nvmltest.UUID(1), Name: "Small GPU", BusID: "00000000:11:00.0", Minor: new(0), Capability: "9.0",
		Memory: 24 << 30, Free: 24 << 30, NUMA: 1, Links: map[int]fleet.Link{0: fleet.SYS},
		Processes: []fleet.Process{{PID: 42, Name: "Xorg?[2J"}},
	}}}, got)
}

func TestLinksAreGraded(t *testing.T) {
	r := newRig(t, nvmltest.Build(t))
	equal(t, []string{"X PIX NV12 SYS", "PIX X SYS SYS", "NV12 SYS X PIX", "SYS SYS PIX X"},
		matrix(r.probe(nvmltest.Node{GPUs: 4, Bridges: [][2]int{{0, 2}}})))
	equal(t, "X PIX NODE NODE SYS SYS SYS SYS", matrix(r.probe(nvmltest.Node{GPUs: 8}))[0])
	equal(t, strings.Repeat("NV18 ", 15)+"X", matrix(r.probe(nvmltest.Node{GPUs: 16, NVSwitch: true}))[15])
}

func TestCardDroppedByTheSwitchHasOnlyPCIe(t *testing.T) {
	inv := newRig(t, nvmltest.Build(t)).probe(nvmltest.Node{GPUs: 4, NVSwitch: true, Cards: cards{2: {NoP2P: true}}})
	equal(t, []string{"X NV18 SYS NV18", "NV18 X SYS NV18", "SYS SYS X PIX", "NV18 NV18 PIX X"}, matrix(inv))
}

func TestUnusableCardsAreHeldAndTheRestAreRead(t *testing.T) {
	inv := newRig(t, nvmltest.Build(t)).probe(nvmltest.Node{GPUs: 8, NVSwitch: true, Cards: cards{
		0: {Lost: true}, 1: {Forbidden: true}, 2: {MemoryCode: 15}, 3: {MemoryCode: 999}, 4: {Prohibited: true}, 5: {FabricCode: 23},
	}})
	for i, want := range []string{"lost", "forbidden", "lost", "unreadable (NVML error 999", "closed to compute", "shut out of the NVLink fabric"} {
		if hold := inv.Devices[i].Hold; !strings.HasPrefix(hold.Reason, want) || hold.Passing {
			t.Errorf("GPU %d has the hold %+v, want a lasting one that begins %q", i, hold, want)
		}
	}
	equal(t, fleet.Hold{}, inv.Devices[7].Hold)
	equal(t, "X X X X NV18 NV18 NV18 X", matrix(inv)[7])
}

func TestPartitionedCardIsMarked(t *testing.T) {
	inv := newRig(t, nvmltest.Build(t)).probe(nvmltest.Node{GPUs: 2, Cards: cards{1: {MIG: true}}})
	if d := inv.Devices[1]; !d.MIG || d.Unified || d.Hold != (fleet.Hold{}) || inv.Devices[0].MIG {
		t.Errorf("got %+v", inv.Devices)
	}
}

func TestUnifiedMemoryIsTheHostsLessHeadroom(t *testing.T) {
	d := newRig(t, nvmltest.Build(t)).probe(nvmltest.Node{GPUs: 1, Unified: true}).Devices[0]
	var host unix.Sysinfo_t
	if err := unix.Sysinfo(&host); err != nil {
		t.Fatal(err)
	}
	if !d.Unified || d.Memory <= 0 || d.Memory > int64(host.Totalram)*int64(host.Unit) || d.Free > d.Memory-d.Memory/16 {
		t.Errorf("got %+v on a host with %d bytes", d, host.Totalram)
	}
}

func TestC11FabricInProgressIsAPassingHold(t *testing.T) {
	r := newRig(t, nvmltest.Build(t))
	hold := r.probe(nvmltest.Node{GPUs: 2, NVSwitch: true, FabricPending: true}).Devices[1].Hold
	if !hold.Passing || !strings.Contains(hold.Reason, "NVLink fabric") || !strings.Contains(hold.Reason, "nvidia-fabricmanager") {
		t.Errorf("got %+v", hold)
	}
	equal(t, fleet.Hold{}, r.probe(nvmltest.Node{GPUs: 2, NVSwitch: true}).Devices[1].Hold)
}

func TestNoLibraryOrNoDevicesIsACPUNode(t *testing.T) {
	r := newRig(t, nvmltest.Build(t))
	cpu := fleet.Inventory{Version: 1, Kind: fleet.CPU, Devices: []fleet.Device{}}
	equal(t, cpu, r.probe(nvmltest.Node{}))

	// A file that cannot be loaded also hides any real library of this machine.
	broken := t.TempDir()
	if err := os.WriteFile(filepath.Join(broken, "libnvidia-ml.so.1"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	equal(t, cpu, newRig(t, broken).probe(nvmltest.Node{GPUs: 2}))
}

func TestC12DriverFaultsAreExplainedAndPass(t *testing.T) {
	r := newRig(t, nvmltest.Build(t))
	r.wantError(t.Context(), nvmltest.Node{InitCode: nvmltest.DriverNotLoaded}, `CUDA_VISIBLE_DEVICES="" to serve on the CPU`)
	r.wantError(t.Context(), nvmltest.Node{InitCode: nvmltest.NoPermission}, "/dev/nvidiactl")
	r.wantError(t.Context(), nvmltest.Node{InitCode: nvmltest.VersionMismatch}, "reboot the node")
	r.wantError(t.Context(), nvmltest.Node{InitCode: 999}, "NVML error 999")

	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	r.wantError(ctx, nvmltest.Node{Hang: true}, "does not answer")
	equal(t, 2, len(r.probe(nvmltest.Node{GPUs: 2}).Devices))
}

func TestOldDriverLeavesUnknownWhatItCannotTell(t *testing.T) {
	newer := []string{
		"nvmlSystemGetDriverVersion", "nvmlSystemGetCudaDriverVersion", "nvmlSystemGetProcessName",
		"nvmlDeviceGetCudaComputeCapability", "nvmlDeviceGetMigMode", "nvmlDeviceGetComputeMode", "nvmlDeviceGetGpuFabricInfo",
		"nvmlDeviceGetGraphicsRunningProcesses_v3", "nvmlDeviceGetMemoryAffinity", "nvmlDeviceGetNvLinkState", "nvmlDeviceGetMinorNumber",
		"nvmlDeviceGetTotalEccErrors", "nvmlDeviceGetRemappedRows", "nvmlDeviceGetFieldValues", "nvmlDeviceGetGpuFabricInfoV",
		"nvmlDeviceGetUtilizationRates", "nvmlDeviceGetTemperature", "nvmlDeviceGetTemperatureV", "nvmlDeviceGetPowerUsage",
		"nvmlDeviceGetEnforcedPowerLimit", "nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons",
	}
	node := nvmltest.Node{GPUs: 2, NVSwitch: true, Cards: cards{1: {PID: 7, Process: "x"}}}
	want := fleet.Device{
		Index: 1, UUID: nvmltest.UUID(1), Name: "Fake GPU", BusID: "00000000:11:00.0", Memory: 80 << 30, Free: 80 << 30,
		NUMA: 1, Links: map[int]fleet.Link{0: fleet.NVLink(1)}, Processes: []fleet.Process{{PID: 7}}, Readings: &fleet.Readings{},
	}
	equal(t, want, newRig(t, nvmltest.Build(t, newer...)).probe(node).Devices[1])

	want.NUMA, want.Links[0], want.Processes = fleet.UnknownNUMA, fleet.SYS, nil
	equal(t, want, newRig(t, nvmltest.Build(t, append(newer, "nvmlDeviceGetCpuAffinity", "nvmlDeviceGetP2PStatus",
		"nvmlDeviceGetTopologyCommonAncestor", "nvmlDeviceGetComputeRunningProcesses_v3")...)).probe(node).Devices[1])
}

func TestMissingFunctionKillsOnlyTheChild(t *testing.T) {
	r := newRig(t, nvmltest.Build(t, "nvmlDeviceGetName"))
	r.wantError(t.Context(), nvmltest.Node{GPUs: 1}, "lacks nvmlDeviceGetName; upgrade the driver")
}

func TestInheritedEagerBindingIsUndone(t *testing.T) {
	r := newRig(t, nvmltest.Build(t))
	t.Setenv("LD_BIND_NOW", "1")
	equal(t, fleet.GPU, r.probe(nvmltest.Node{GPUs: 1}).Kind)
}
