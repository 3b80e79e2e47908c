package health

import (
	"context"
	"maps"
	"slices"
	"time"

	"launcherd/internal/fleet"
)

// repeatAfter thins out an Xid that keeps coming, as one can by the thousand.
// Each would otherwise be an event and a probe, and no worker starts during a probe.
const repeatAfter = time.Minute

// A tally counts one Xid of one GPU.
type tally struct {
	index, count int
	toldAt       time.Time
}

// Probe reads the GPUs and acts on what they show. The inventory has none of
// the keeper's holds: the launcher asks for those after each of its probes.
func (k *Keeper) Probe(ctx context.Context) (fleet.Inventory, error) {
	k.mu.Lock()
	doubts := maps.Clone(k.doubts) // a later one may not show in these readings
	k.mu.Unlock()

	inv, err := k.options.Probe(ctx)
	if ctx.Err() != nil {
		return inv, err
	}
	_ = k.update(func() bool {
		if err == nil && (inv.Kind != fleet.CPU || k.last.Kind != fleet.GPU) { // GPUs all vanish while a driver is replaced
			k.read(inv)
		}
		for xid := range doubts {
			delete(k.doubts, xid)
			now, _ := withUUID(inv, xid.UUID) // if the probe has failed, nothing overrules the Xid
			k.settle(xid, now.Health.Recovery)
		}
		return false
	})
	return inv, err
}

// read judges a new inventory.
func (k *Keeper) read(inv fleet.Inventory) {
	last := k.last
	k.last = inv
	for _, d := range inv.Devices {
		before, _ := last.Device(d.Index)
		for _, warning := range Warnings(d.Health) {
			if !slices.Contains(Warnings(before.Health), warning) {
				k.warn("health", "%s %s", k.nameOf(d.Index, d.UUID), warning)
			}
		}
		if d.UUID == "" && len(inv.Devices) == len(last.Devices) { // a lost card no longer tells it
			d.UUID = before.UUID
		}
		k.quarantine(d, judge(d.Health))
	}
	if len(inv.Devices) < len(last.Devices) {
		for _, d := range last.Devices {
			if _, listed := withUUID(inv, d.UUID); !listed && d.UUID != "" {
				k.warn("health", "the driver no longer lists %s, and may have renumbered the others: see dmesg", k.nameOf(d.Index, d.UUID))
			}
		}
	}
}

// hear takes an Xid from the watcher.
func (k *Keeper) hear(xid fleet.Xid) {
	_ = k.update(func() bool {
		d, listed := withUUID(k.ledger.overlay(k.last), xid.UUID)
		if !listed {
			return false
		}
		if k.xids[xid] == nil {
			k.xids[xid] = &tally{index: d.Index}
		}
		t, rule := k.xids[xid], ruleFor(xid.Code)
		t.count++
		reread := rule.reread && (t.due() || xid.Code == recoveryChanged)
		if rule.advisory && d.Health.Recovery != "" {
			first := !k.doubts[xid]
			k.doubts[xid] = true
			return first && reread
		}
		return k.settle(xid, "") || reread
	})
}

// settle acts on an Xid that has been counted, and reports whether it has led to a quarantine.
func (k *Keeper) settle(xid fleet.Xid, advised fleet.Recovery) bool {
	t, v := k.xids[xid], judgeXid(xid.Code, advised)
	if t.due() {
		t.toldAt = time.Now()
		k.warn("xid", "GPU %d reported %s", t.index, v.cause)
	}
	return k.quarantine(fleet.Device{Index: t.index, UUID: xid.UUID}, v)
}

func (t *tally) due() bool { return time.Since(t.toldAt) >= repeatAfter }

// watcherFailed takes the first of a run of failures, or nil when that run has ended.
func (k *Keeper) watcherFailed(err error) {
	_ = k.update(func() bool {
		if k.deaf = err != nil; err == nil {
			k.tell("health", "Xids are watched again")
		} else {
			k.warn("health", "Xids go unseen until the watcher is back: %v", err)
		}
		return true // a lost GPU is one cause, and state may show what was missed
	})
}

// Xids returns how often each Xid has been heard, and whether any would be missed now.
func (k *Keeper) Xids() (counts []fleet.XidCount, missing bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for xid, t := range k.xids {
		counts = append(counts, fleet.XidCount{Xid: xid, Index: t.index, Count: t.count})
	}
	return counts, k.deaf
}

func withUUID(inv fleet.Inventory, uuid string) (fleet.Device, bool) {
	i := slices.IndexFunc(inv.Devices, func(d fleet.Device) bool { return d.UUID == uuid })
	if i < 0 {
		return fleet.Device{}, false
	}
	return inv.Devices[i], true
}
