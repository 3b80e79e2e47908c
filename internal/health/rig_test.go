package health

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/fleet"
)

// A rig is a keeper of four GPUs. Its watcher finds nothing to watch, so a test tells it the Xids.
type rig struct {
	*Keeper
	t        *testing.T
	dir      string
	inv      fleet.Inventory
	probeErr error
	probing  func() // runs during each probe

	recording sync.Mutex
	events    []fleet.Event
	refreshes int
}

func uuid(index int) string { return fmt.Sprintf("GPU-%d0", index) }

func newRig(t *testing.T) *rig {
	r := &rig{t: t, dir: t.TempDir(), inv: fleet.Inventory{Kind: fleet.GPU}, probing: func() {}}
	for i := range 4 {
		r.inv.Devices = append(r.inv.Devices, fleet.Device{Index: i, UUID: uuid(i)})
	}
	r.open()
	return r
}

func (r *rig) open() {
	r.Keeper = Open(Options{
		StateDir: r.dir, Watcher: []string{"true"}, Refresh: func() { r.refreshes++ },
		Record: func(e fleet.Event) {
			r.recording.Lock()
			defer r.recording.Unlock()
			r.events = append(r.events, e)
		},
		Probe: func(context.Context) (fleet.Inventory, error) {
			inv := r.inv
			inv.Devices = slices.Clone(inv.Devices)
			if r.probing(); r.probeErr != nil {
				return fleet.Inventory{}, r.probeErr
			}
			return inv, nil
		},
	})
	r.probe()
}

func (r *rig) probe() { _, _ = r.Probe(r.t.Context()) }

func (r *rig) xid(gpu, code int) { r.hear(fleet.Xid{UUID: uuid(gpu), Code: code}) }

func (r *rig) restart() {
	r.close()
	r.open()
}

// kinds returns each GPU's hold as a letter, or a dot.
func (r *rig) kinds() (letters string) {
	for _, d := range r.Hold(r.inv).Devices {
		letters += (string(d.Hold.Kind) + ".")[:1]
	}
	return letters
}

func (r *rig) reason(gpu int) string { return r.Hold(r.inv).Devices[gpu].Hold.Reason }

func (r *rig) told(kind string) (messages []string) {
	r.recording.Lock()
	defer r.recording.Unlock()
	for _, e := range r.events {
		if e.Kind == kind {
			messages = append(messages, e.Message)
		}
	}
	return messages
}

func (r *rig) cordon(reason string, gpus ...string) Outcome {
	r.t.Helper()
	outcome, err := r.Cordon(gpus, reason)
	equal(r.t, err, nil)
	return outcome
}

func (r *rig) uncordon(gpus ...string) Outcome {
	r.t.Helper()
	outcome, err := r.Uncordon(r.t.Context(), gpus)
	equal(r.t, err, nil)
	return outcome
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func mentions(t *testing.T, said any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(said), part) {
			t.Errorf("no %q in %q", part, said)
		}
	}
}
