package health

import (
	"fmt"
	"slices"
	"time"

	"launcherd/internal/fleet"
)

// An entry is one cordon or quarantine. A GPU has at most one of each.
type entry struct {
	Kind   fleet.HoldKind `json:"kind"`
	UUID   string         `json:"uuid,omitempty"`
	Index  int            `json:"index"`
	Reason string         `json:"reason,omitempty"`
	Remedy remedy         `json:"remedy,omitempty"`
	Since  time.Time      `json:"since"`
}

// isOf reports whether e is about d. Indexes can change at a reboot, so they
// count only where a UUID is lacking, as for a lost card or a saved table.
func (e entry) isOf(d fleet.Device, inv fleet.Inventory) bool {
	if e.UUID != "" && (d.UUID != "" || slices.ContainsFunc(inv.Devices, func(o fleet.Device) bool { return o.UUID == e.UUID })) {
		return e.UUID == d.UUID
	}
	return e.Index == d.Index
}

func (e entry) hold() fleet.Hold {
	hold := fleet.Hold{Kind: e.Kind, Since: e.Since, Reason: "cordoned"}
	if e.Kind == fleet.Quarantine {
		hold.Reason = fmt.Sprintf("quarantined (%s; %s)", e.Reason, advice[e.Remedy])
	} else if e.Reason != "" {
		hold.Reason = fmt.Sprintf("cordoned (%s)", e.Reason)
	}
	return hold
}

func quarantineOf(d fleet.Device, v verdict, since time.Time) entry {
	return entry{Kind: fleet.Quarantine, UUID: d.UUID, Index: d.Index, Reason: v.cause, Remedy: v.remedy, Since: since}
}

// A ledger is every cordon and quarantine of a node. Its methods leave it as it is.
type ledger []entry

// find returns a device's entry of one kind, and the ledger without it.
func (l ledger) find(kind fleet.HoldKind, d fleet.Device, inv fleet.Inventory) (e entry, rest ledger, ok bool) {
	i := slices.IndexFunc(l, func(e entry) bool { return e.Kind == kind && e.isOf(d, inv) })
	if i < 0 {
		return entry{}, slices.Clip(l), false
	}
	return l[i], slices.Concat(l[:i], l[i+1:]), true
}

// afterReboot parts the entries that outlast a reboot from those that it ends.
func (l ledger) afterReboot() (kept, lifted ledger) {
	for _, e := range l {
		if e.Kind == fleet.Cordon || e.Remedy == replace {
			kept = append(kept, e)
		} else {
			lifted = append(lifted, e)
		}
	}
	return kept, lifted
}

// withFaults adds the quarantines that a daemon would, on reading inv.
func (l ledger) withFaults(inv fleet.Inventory) ledger {
	for _, d := range inv.Devices {
		if old, rest, _ := l.find(fleet.Quarantine, d, inv); judge(d.Health).remedy.exceeds(old.Remedy) {
			l = slices.Concat(rest, ledger{quarantineOf(d, judge(d.Health), old.Since)})
		}
	}
	return l
}

// overlay returns inv with the ledger's holds.
func (l ledger) overlay(inv fleet.Inventory) fleet.Inventory {
	devices := slices.Clone(inv.Devices)
	for i, d := range inv.Devices {
		held := &devices[i]
		if e, _, ok := l.find(fleet.Quarantine, d, inv); ok {
			if held.Hold = held.Hold.Or(e.hold()); d.Health.Lost && d.UUID == "" {
				held.UUID = e.UUID // which tells the operator what card to pull
			}
		}
		if e, _, ok := l.find(fleet.Cordon, d, inv); ok {
			held.Hold = held.Hold.Or(e.hold())
		}
	}
	inv.Devices = devices
	return inv
}

// watchable returns the GPUs whose Xids matter. The watcher lets go of all
// others, for it would keep them from being reset.
func (l ledger) watchable(inv fleet.Inventory) (indexes []int) {
	for _, d := range l.overlay(inv).Devices {
		if inv.Kind == fleet.GPU && !inv.Saved && (d.Hold.Reason == "" || d.Hold.Passing) {
			indexes = append(indexes, d.Index)
		}
	}
	return indexes
}
