package fleet

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Kind is what a node's workers compute on.
type Kind string

// The kinds of node.
const (
	GPU Kind = "gpu"
	TPU Kind = "tpu"
	CPU Kind = "cpu"
)

// Noun returns what one of the node's devices is called.
func (k Kind) Noun() string {
	if k == TPU {
		return "chip"
	}
	return "GPU"
}

// InventoryVersion is the version of an Inventory's JSON form, which operators
// save and name as their topology.
const InventoryVersion = 1

// An Inventory is a node's accelerators at one moment. A CPU node has no devices.
type Inventory struct {
	Version int      `json:"version"`
	Kind    Kind     `json:"kind"`
	Saved   bool     `json:"saved,omitempty"` // read from a file, so it never changes
	Driver  string   `json:"driver,omitempty"`
	CUDA    string   `json:"cuda,omitempty"` // the newest that the driver runs, such as "13.0"
	Devices []Device `json:"devices"`        // in order of Index
}

// Device returns the device with the given index.
func (inv Inventory) Device(index int) (Device, bool) {
	i := slices.IndexFunc(inv.Devices, func(d Device) bool { return d.Index == index })
	if i < 0 {
		return Device{}, false
	}
	return inv.Devices[i], true
}

// UnknownNUMA is the NUMA node of a device whose affinity is not known.
const UnknownNUMA = -1

// A Device is one accelerator. A saved nvidia-smi table gives only Index, NUMA
// and Links; the rest is then zero, which means unknown.
type Device struct {
	Index      int          `json:"index"` // as nvidia-smi numbers it, or a TPU chip's place on the PCI bus
	UUID       string       `json:"uuid,omitempty"`
	Name       string       `json:"name,omitempty"`
	BusID      string       `json:"bus_id,omitempty"`
	Minor      *int         `json:"minor,omitempty"`      // the N of /dev/nvidiaN, which need not be Index
	Capability string       `json:"capability,omitempty"` // CUDA compute capability, such as "9.0"
	Files      []string     `json:"files,omitempty"`      // a TPU chip's, in /dev
	Ranks      int          `json:"ranks,omitempty"`      // that a TPU chip holds; zero means one
	Memory     int64        `json:"memory_bytes,omitempty"`
	Free       int64        `json:"free_bytes"`        // meaningful only where Memory is known
	Unified    bool         `json:"unified,omitempty"` // the memory is the host's own, as on GB10
	MIG        bool         `json:"mig,omitempty"`
	NUMA       int          `json:"numa"`
	Links      map[int]Link `json:"links,omitempty"` // by the peer's index
	Processes  []Process    `json:"processes,omitempty"`
	Health     Health       `json:"health,omitzero"`
	Readings   *Readings    `json:"readings,omitempty"` // only of a GPU that has just answered
	Hold       Hold         `json:"hold,omitzero"`
}

// Health is what the driver says about a GPU's condition. What it cannot tell is zero.
type Health struct {
	Lost         bool     `json:"lost,omitempty"`
	Recovery     Recovery `json:"recovery,omitempty"`
	Uncorrected  uint64   `json:"uncorrected_errors,omitempty"` // ECC errors since the last reset
	RemappedRows int      `json:"remapped_rows,omitempty"`
	RemapPending bool     `json:"remap_pending,omitempty"`
	RemapFailed  bool     `json:"remap_failed,omitempty"`
	FabricFailed bool     `json:"fabric_failed,omitempty"`
}

// A Recovery is the driver's own verdict on what a GPU needs. An older driver has none to give.
type Recovery string

// The verdicts that are known. A newer driver's others are given by number.
const (
	NeedsNothing Recovery = "none"
	NeedsReset   Recovery = "reset"
	NeedsReboot  Recovery = "reboot"
	NeedsIMEX    Recovery = "imex" // the NVLink domain that spans nodes has to be recovered
)

// An Xid is an error that the driver reports of a GPU as it happens.
type Xid struct {
	UUID string `json:"uuid,omitempty"`
	Code int    `json:"code,omitempty"`
}

// A Process is a program that uses a device.
type Process struct {
	PID    int    `json:"pid"`
	Name   string `json:"name,omitempty"`
	Memory int64  `json:"memory_bytes,omitempty"`
}

// Printable keeps a name that a process chose for itself from steering a terminal.
func Printable(name string) string {
	return strings.Map(func(r rune) rune {
		if strconv.IsPrint(r) {
			return r
		}
		return '?'
	}, name)
}

// A Hold keeps new workers off a device. The zero Hold holds nothing.
type Hold struct {
	Reason  string    `json:"reason"`            // completes "GPU 3 is ...", as in "outside CUDA_VISIBLE_DEVICES"
	Passing bool      `json:"passing,omitempty"` // it should end unaided, so it is worth waiting for
	Kind    HoldKind  `json:"kind,omitempty"`    // if it has one, the workers that are there must leave
	Since   time.Time `json:"since,omitzero"`    // where that is known
}

// A HoldKind says how a device's workers leave it.
type HoldKind string

// The kinds of hold that move workers, the mildest first.
const (
	Cordon     HoldKind = "cordon"     // one at a time, with every request finished
	Lease      HoldKind = "lease"      // together, after a brief drain
	Quarantine HoldKind = "quarantine" // at once
)

var holdKinds = []HoldKind{"", Cordon, Lease, Quarantine}

// Or returns the more urgent of two holds, or h where they are alike.
func (h Hold) Or(other Hold) Hold {
	if h == (Hold{}) || slices.Index(holdKinds, other.Kind) > slices.Index(holdKinds, h.Kind) {
		return other
	}
	return h
}

// JoinIndexes writes device indexes the way CUDA_VISIBLE_DEVICES takes them.
func JoinIndexes(indexes []int) string {
	words := make([]string, len(indexes))
	for i, index := range indexes {
		words[i] = strconv.Itoa(index)
	}
	return strings.Join(words, ",")
}
