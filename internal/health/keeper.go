package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"launcherd/internal/fleet"
)

// saveAgain is how soon a ledger that could not be stored is tried again.
const saveAgain = 5 * time.Second

var errClosed = errors.New("launcherd is stopping or handing over: try again")

// Options connects a Keeper to the rest of the daemon.
type Options struct {
	StateDir string
	Watcher  []string // the command of the child that reports Xids; GPU indexes are appended
	Probe    func(context.Context) (fleet.Inventory, error)
	Record   func(fleet.Event)
	Refresh  func() // has the launcher take up the holds, and then probe; never called under a lock
}

// A Keeper holds a running daemon's cordons and quarantines. They take effect
// from memory, whatever becomes of the disk. It is safe for concurrent use.
type Keeper struct {
	options Options
	changed chan struct{}
	saving  sync.Mutex // so that the last ledger is the last written; taken before mu

	mu      sync.Mutex
	ledger  ledger
	unsaved bool
	closed  bool
	last    fleet.Inventory
	doubts  map[fleet.Xid]bool // to be judged by the next probe
	xids    map[fleet.Xid]*tally
	deaf    bool // the watcher is failing
}

// Open returns the keeper of a state folder, whose only user the caller must be.
func Open(o Options) *Keeper {
	k := &Keeper{options: o, changed: make(chan struct{}, 1), doubts: map[fleet.Xid]bool{}, xids: map[fleet.Xid]*tally{}}
	kept, lifted, err := load(o.StateDir)
	if path := pathIn(o.StateDir); err != nil {
		if os.Rename(path, path+".unread") == nil {
			err = fmt.Errorf("%w; it is kept as %s.unread", err, path)
		}
		k.warn("health", "the cordons and quarantines are forgotten, so cordon again what should stay out of use: %v", err)
	}
	for _, e := range lifted {
		k.tell("uncordon", "the reboot has lifted the quarantine of %s (%s)", cmp.Or(e.UUID, fmt.Sprint("GPU ", e.Index)), e.Reason)
	}
	k.ledger, k.unsaved = kept, len(lifted) > 0
	return k
}

// Hold lays the cordons and quarantines over an inventory.
func (k *Keeper) Hold(inv fleet.Inventory) fleet.Inventory {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.ledger.overlay(inv)
}

// Run watches for Xids and stores each change, until ctx ends. From then on the keeper changes nothing.
func (k *Keeper) Run(ctx context.Context) {
	w := watcher{command: k.options.Watcher, heard: k.hear, failed: k.watcherFailed}
	var retry <-chan time.Time
	for ctx.Err() == nil {
		select {
		case <-k.changed:
		case <-retry:
		case <-ctx.Done():
			continue
		}
		k.mu.Lock()
		gpus := k.ledger.watchable(k.last)
		k.mu.Unlock()
		w.watch(ctx, gpus)

		if err := k.save(); err == nil {
			retry = nil
		} else {
			if retry == nil {
				k.warn("health", "%s", unstored(err))
			}
			retry = time.After(saveAgain)
		}
	}
	k.close()
	w.wait()
}

// close makes a last try at storing, after which the state folder may be another daemon's.
func (k *Keeper) close() {
	k.saving.Lock()
	defer k.saving.Unlock()
	k.mu.Lock()
	l, unsaved := k.ledger, k.unsaved
	k.closed, k.unsaved = true, false
	k.mu.Unlock()
	if !unsaved {
		return
	}
	if err := store(k.options.StateDir, l); err != nil {
		k.warn("health", "the latest cordons and quarantines are lost: %v", err)
	}
}

// update runs change under the lock, and has the launcher look again if it returns true.
func (k *Keeper) update(change func() (news bool)) error {
	k.mu.Lock()
	closed := k.closed
	news := !closed && change()
	k.mu.Unlock()
	if closed {
		return errClosed
	}
	if news {
		k.options.Refresh()
	}
	select {
	case k.changed <- struct{}{}:
	default:
	}
	return nil
}

func (k *Keeper) set(l ledger) { k.ledger, k.unsaved = l, true }

// quarantine acts on a verdict that has a remedy, and reports whether that is news.
func (k *Keeper) quarantine(d fleet.Device, v verdict) bool {
	old, rest, held := k.ledger.find(fleet.Quarantine, d, k.last)
	if !v.remedy.exceeds(old.Remedy) {
		return false
	}
	e := quarantineOf(d, v, time.Now())
	if held {
		e.UUID, e.Since = cmp.Or(e.UUID, old.UUID), old.Since
	}
	k.set(append(rest, e))
	k.warn("quarantine", "%s is %s", k.nameOf(e.Index, e.UUID), e.hold().Reason)
	return true
}

// save stores the ledger if it has changed.
func (k *Keeper) save() error {
	k.saving.Lock()
	defer k.saving.Unlock()
	k.mu.Lock()
	l, unsaved := k.ledger, k.unsaved
	k.mu.Unlock()
	if !unsaved {
		return nil
	}
	err := store(k.options.StateDir, l)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.unsaved = err != nil || !slices.Equal(l, k.ledger)
	return err
}

func unstored(err error) string {
	return fmt.Sprintf("the cordons and quarantines are in force, but would not outlast launcherd until they can be stored: %v", err)
}

func (k *Keeper) tell(kind, format string, args ...any) {
	k.options.Record(fleet.Event{Kind: kind, Message: fmt.Sprintf(format, args...)})
}

func (k *Keeper) warn(kind, format string, args ...any) {
	k.options.Record(fleet.Event{Kind: kind, Message: fmt.Sprintf(format, args...), Trouble: true})
}

func (k *Keeper) nameOf(index int, uuid string) string {
	if uuid == "" {
		return fmt.Sprint(k.last.Kind.Noun(), " ", index)
	}
	return fmt.Sprintf("%s %d (%s)", k.last.Kind.Noun(), index, uuid)
}
