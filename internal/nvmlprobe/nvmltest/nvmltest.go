// Package nvmltest builds a stand-in for the NVIDIA driver's library, so that tests
// run the real go-nvml binding on a machine without a GPU.
//
// Give the process under test LD_LIBRARY_PATH set to the folder from [Build], and
// FAKE_NVML set to the file from [Node.Write]. Each probe reads that file afresh,
// so a test changes the hardware under a running daemon by writing it again.
package nvmltest

import (
	"bytes"
	"cmp"
	"crypto/rand"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/renameio/v2"
)

//go:embed lib/fake.c
var source string

// compiled holds each library that this process has made, by the functions that it lacks.
var compiled sync.Map

// Build makes libnvidia-ml.so.1 and returns its folder. The library lacks the
// functions named in without, as an older driver's does.
func Build(t testing.TB, without ...string) (dir string) {
	t.Helper()
	dir = t.TempDir()
	path := filepath.Join(dir, "libnvidia-ml.so.1")
	once, _ := compiled.LoadOrStore(fmt.Sprint(without), sync.OnceValues(func() ([]byte, error) { return compile(path, without) }))
	library, err := once.(func() ([]byte, error))()
	if err == nil {
		err = os.WriteFile(path, library, 0o755)
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func compile(path string, without []string) (library []byte, err error) {
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml").Output()
	if err != nil {
		return nil, fmt.Errorf("cannot find go-nvml's header: %w", err)
	}
	argv := strings.Fields(cmp.Or(os.Getenv("CC"), "cc"))
	argv = append(argv, "-shared", "-fPIC", "-I", filepath.Join(strings.TrimSpace(string(module)), "pkg", "nvml"), "-o", path, "-x", "c", "-")
	for _, symbol := range without {
		argv = append(argv, "-D"+symbol+"=absent_"+symbol)
	}
	cc := exec.Command(argv[0], argv[1:]...)
	cc.Stdin = strings.NewReader(source)
	if out, err := cc.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("cannot compile the fake NVML library: %w\n%s", err, out)
	}
	return os.ReadFile(path)
}

// Codes for Node.InitCode, as in nvml.h.
const (
	NoPermission    = 4
	DriverNotLoaded = 9
	NoLibrary       = 12
	VersionMismatch = 18
)

// A Node is the hardware that the library reports. The first half of its cards are
// on NUMA node 0 and the rest on node 1; cards 0 and 1 share a PCIe switch, and so on.
type Node struct {
	GPUs      int
	MemoryMiB int          // of each card; zero for 80 GiB
	NVSwitch  bool         // NV18 between all cards
	Bridges   [][2]int     // or NV12 within these pairs
	Cards     map[int]Card // how single cards differ, by index

	Driver        string // empty for 580.95.05
	CUDA          int    // as NVML gives it; zero for 13000, which is 13.0
	InitCode      int    // what nvmlInit returns
	Hang          bool   // nvmlInit and the wait for events block until a Node without Hang is written
	HangInit      bool   // only nvmlInit does, so a watcher that listens goes on
	FabricPending bool   // the NVLink fabric's state is "in progress"
	Unified       bool   // the cards use the host's memory

	ReversedMinors bool // the last card is /dev/nvidia0, and so on
	Consumer       bool // the cards have no ECC and remap no rows
	Advises        bool // the driver has a recovery action for every card, as from release 565
}

// A Card is what sets one GPU apart. The zero Card is healthy and idle.
type Card struct {
	Name      string // empty for "Fake GPU"
	MemoryMiB int    // zero for the node's
	UsedMiB   int

	PID          int    // of the process that holds UsedMiB; zero for none
	Process      string // its title
	GraphicsOnly bool   // it is missing from the compute processes, like a display server

	Lost, Forbidden bool // the driver gives no handle
	MIG             bool
	Prohibited      bool // its compute mode
	NoP2P           bool // its NVLinks are up, but reach no peer
	MemoryCode      int  // what asking for its memory returns
	FabricCode      int  // how joining an NVSwitch fabric ended

	Recovery                  int // the action that the driver advises, such as Reset
	Uncorrected, RemappedRows int
	RemapPending, RemapFailed bool
	NoEvents                  bool // it cannot be watched

	BusyPercent int
	Celsius     int // zero for 30
	Milliwatts  int // zero for 70,000
	ClockEvents int // the mask of reasons for low clocks; zero for idle
	Corrected   int
}

// Reset is the commonest Card.Recovery, as in nvml.h.
const Reset = 1

// RaiseXid has a card of the node at path report an Xid. Unlike a real one it is
// kept until a watcher listens to that card, so a test need not wait for one.
func RaiseXid(t testing.TB, path string, gpu, xid int) {
	t.Helper()
	dir := path + ".xids"
	err := os.MkdirAll(dir, 0o755)
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, fmt.Sprintf("%d-%d-%s", gpu, xid, rand.Text())), nil, 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// UUID returns the UUID of the card with the given index.
func UUID(index int) string { return fmt.Sprintf("GPU-%08x-0000-0000-0000-000000000000", index) }

// Write replaces the file at path in one step, so that no probe sees half of it.
func (n Node) Write(t testing.TB, path string) {
	t.Helper()
	var file bytes.Buffer
	put := func(prefix string, knobs map[string]any) {
		for key, value := range knobs {
			switch value {
			case 0, "", false:
			case true:
				fmt.Fprintf(&file, "%s%s=1\n", prefix, key)
			default:
				fmt.Fprintf(&file, "%s%s=%v\n", prefix, key, value)
			}
		}
	}

	put("", map[string]any{
		"gpus": n.GPUs, "memory_mib": n.MemoryMiB, "nvswitch": n.NVSwitch, "driver": n.Driver, "cuda": n.CUDA,
		"init": n.InitCode, "hang": n.Hang, "hang_init": n.HangInit, "fabric_pending": n.FabricPending, "unified": n.Unified,
		"reversed_minors": n.ReversedMinors, "consumer": n.Consumer, "advises": n.Advises,
	})
	for _, pair := range n.Bridges {
		fmt.Fprintf(&file, "gpu%[1]d.bridge=%[2]d\ngpu%[2]d.bridge=%[1]d\n", pair[0], pair[1])
	}
	for index, c := range n.Cards {
		put(fmt.Sprintf("gpu%d.", index), map[string]any{
			"name": c.Name, "memory_mib": c.MemoryMiB, "used_mib": c.UsedMiB,
			"pid": c.PID, "process": c.Process, "graphics_only": c.GraphicsOnly,
			"lost": c.Lost, "forbidden": c.Forbidden, "mig": c.MIG, "prohibited": c.Prohibited,
			"no_p2p": c.NoP2P, "memory_code": c.MemoryCode, "fabric_code": c.FabricCode,
			"recovery": c.Recovery, "uncorrected": c.Uncorrected, "remapped_rows": c.RemappedRows,
			"remap_pending": c.RemapPending, "remap_failed": c.RemapFailed, "no_events": c.NoEvents,
			"busy_percent": c.BusyPercent, "celsius": c.Celsius, "milliwatts": c.Milliwatts, "clock_events": c.ClockEvents, "corrected": c.Corrected,
		})
	}
	if err := renameio.WriteFile(path, file.Bytes(), 0o644); err != nil {
		t.Fatal(err)
	}
}
