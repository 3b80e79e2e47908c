package health

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"launcherd/gpu"
	"launcherd/internal/fleet"
)

// maxReason is the most characters in a cordon's reason, which is quoted wherever its GPU is missed.
const maxReason = 200

// ErrNoneNamed is the error for a cordon or an uncordon of nothing.
var ErrNoneNamed = errors.New("name a GPU by its index or UUID, or a TPU chip by its index; `launcherctl devices` lists them")

// An Outcome is what a cordon or an uncordon has done.
type Outcome struct {
	Kind    fleet.Kind `json:"kind"`
	Devices []Change   `json:"devices"`
	Warning string     `json:"warning,omitempty"`
}

// A Change is one device's cordon or quarantine, before and after.
type Change struct {
	Index int        `json:"index"`
	UUID  string     `json:"uuid,omitempty"`
	Was   fleet.Hold `json:"was,omitzero"`
	Hold  fleet.Hold `json:"hold,omitzero"`
}

// CheckReason returns why a text cannot be the reason for a cordon.
func CheckReason(reason string) error {
	if n := utf8.RuneCountInString(reason); n > maxReason {
		return fmt.Errorf("the reason has %d characters, and the limit is %d: shorten it", n, maxReason)
	}
	if strings.ContainsFunc(reason, unicode.IsControl) {
		return errors.New("the reason has a line break, a tab or another control character: write it as one plain line")
	}
	return nil
}

// Select returns the devices that names stand for, each once and in order. A
// name is an index, a UUID or the start of one, or several with commas between.
func Select(inv fleet.Inventory, names []string) ([]fleet.Device, error) {
	if len(inv.Devices) == 0 {
		return nil, errors.New("this launcherd uses no GPU or TPU")
	}
	named := map[int]bool{}
	for name := range strings.FieldsSeq(strings.ReplaceAll(strings.Join(names, " "), ",", " ")) {
		index, err := gpu.Find(inv, name)
		if err != nil {
			return nil, err
		}
		named[index] = true
	}
	if len(named) == 0 {
		return nil, ErrNoneNamed
	}
	return slices.DeleteFunc(slices.Clone(inv.Devices), func(d fleet.Device) bool { return !named[d.Index] }), nil
}

// Cordon keeps workers off some GPUs until Uncordon. For one that is cordoned already, a reason replaces its own.
func (k *Keeper) Cordon(names []string, reason string) (Outcome, error) {
	if err := CheckReason(reason); err != nil {
		return Outcome{}, err
	}
	return k.change(names, func(d fleet.Device) {
		e, rest, held := k.ledger.find(fleet.Cordon, d, k.last)
		if !held {
			e = entry{Kind: fleet.Cordon, UUID: d.UUID, Index: d.Index, Since: time.Now()}
		} else if reason == "" || reason == e.Reason {
			return
		}
		e.Reason = reason
		k.set(append(rest, e))
		k.tell("cordon", "%s is %s", k.nameOf(d.Index, d.UUID), e.hold().Reason)
	})
}

// Uncordon lifts the cordons and quarantines of some GPUs, except for a
// quarantine whose fault the driver still shows.
func (k *Keeper) Uncordon(ctx context.Context, names []string) (Outcome, error) {
	_, probeErr := k.Probe(ctx) // the last readings may be from before a reset
	var unchecked bool
	outcome, err := k.change(names, func(d fleet.Device) {
		for _, kind := range []fleet.HoldKind{fleet.Cordon, fleet.Quarantine} {
			e, rest, held := k.ledger.find(kind, d, k.last)
			if held && (kind == fleet.Cordon || judge(d.Health).remedy == none) {
				k.set(rest)
				k.tell("uncordon", "%s is no longer %s", k.nameOf(d.Index, d.UUID), e.hold().Reason)
			}
			unchecked = unchecked || held && kind == fleet.Quarantine && probeErr != nil
		}
	})
	if unchecked && outcome.Warning == "" {
		outcome.Warning = fmt.Sprintf("this goes by the last readings of the devices: %v", probeErr)
	}
	return outcome, err
}

// change applies an edit to each of the named GPUs, or to none if a name is wrong.
func (k *Keeper) change(names []string, edit func(fleet.Device)) (outcome Outcome, err error) {
	closed := k.update(func() bool {
		var devices []fleet.Device
		if outcome.Kind = k.last.Kind; outcome.Kind == "" {
			err = errors.New("the devices have not been read yet; `launcherctl devices` says why")
		} else {
			devices, err = Select(k.ledger.overlay(k.last), names)
		}
		for _, d := range devices {
			edit(d)
			after, _ := k.ledger.overlay(k.last).Device(d.Index)
			outcome.Devices = append(outcome.Devices, Change{d.Index, d.UUID, ours(d.Hold), ours(after.Hold)})
		}
		return err == nil
	})
	if err = errors.Join(closed, err); err != nil {
		return Outcome{}, err
	}
	if err := k.save(); err != nil {
		outcome.Warning = unstored(err)
	}
	return outcome, nil
}

// ours leaves out a hold that is the probe's.
func ours(h fleet.Hold) fleet.Hold {
	if h.Kind == "" {
		return fleet.Hold{}
	}
	return h
}
