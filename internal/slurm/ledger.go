package slurm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/stored"
)

// The hooks say when the leases have changed, so looking is only for when they could not.
// The controller is asked about a job each time its lease doubles in age, within these bounds.
const (
	lookEvery  = 5 * time.Second
	longestGap = 5 * time.Minute
)

// A Ledger is the leases that bind one daemon. It is safe for concurrent use.
type Ledger struct {
	folder  Folder
	daemon  string
	path    string // of the stored list of expired leases
	left    func(context.Context, Lease) (bool, error)
	binding atomic.Pointer[[]Lease]

	mu      sync.Mutex
	record  func(fleet.Event)
	refresh func()
	closed  bool
	expired []string // their files stay until root removes them, and must not bind the next daemon
	fault   string   // the last that was recorded
}

// Ledger reads the leases that bind the daemon with the given control socket and state folder.
func (f Folder) Ledger(socket, stateDir string) *Ledger {
	l := &Ledger{folder: f, daemon: socket, path: filepath.Join(stateDir, "expired-leases.json")}
	l.left = func(ctx context.Context, lease Lease) (bool, error) {
		return lease.Node.left(ctx, lease.Job, os.Geteuid() == 0)
	}
	l.expired, _ = stored.Read[[]string](l.path, version) // without it they expire again
	leases, _ := l.read()                                 // Run reports any fault
	l.binding.Store(&leases)
	return l
}

// Watch must come before Heed and Run. refresh is called when the holds have changed, and returns once they are acted on.
func (l *Ledger) Watch(record func(fleet.Event), refresh func()) {
	l.record, l.refresh = record, refresh
}

// Over returns an overlay that holds each leased GPU, on top of what another holds.
func (l *Ledger) Over(other func(fleet.Inventory) fleet.Inventory) func(fleet.Inventory) fleet.Inventory {
	return func(inv fleet.Inventory) fleet.Inventory { return l.hold(other(inv)) }
}

func (l *Ledger) hold(inv fleet.Inventory) fleet.Inventory {
	leases := *l.binding.Load()
	if len(leases) == 0 {
		return inv
	}
	inv.Devices = slices.Clone(inv.Devices)
	for i, d := range inv.Devices {
		inv.Devices[i].Hold = d.Hold.Or(holdOn(d.Index, leases))
	}
	return inv
}

func holdOn(gpu int, leases []Lease) fleet.Hold {
	var jobs []string
	for _, lease := range leases {
		if job := strconv.FormatUint(uint64(lease.Job), 10); slices.Contains(lease.GPUs, gpu) && !slices.Contains(jobs, job) {
			jobs = append(jobs, job)
		}
	}
	switch len(jobs) {
	case 0:
		return fleet.Hold{}
	case 1:
		return fleet.Hold{Kind: fleet.Lease, Reason: "held by Slurm job " + jobs[0]}
	}
	return fleet.Hold{Kind: fleet.Lease, Reason: "held by Slurm jobs " + strings.Join(jobs, ", ")}
}

// Heed reads the leases now. It fails once Run has returned, or if one is named that does not bind.
func (l *Ledger) Heed(name string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return errors.New("launcherd is stopping or handing over")
	}
	if l.update(); name != "" && !hasLease(*l.binding.Load(), name) {
		return fmt.Errorf("launcherd, whose control socket is %s, finds no lease %s for it", l.daemon, filepath.Join(l.folder.dir, name))
	}
	return nil
}

// Run keeps the ledger up to date until ctx ends, and expires the leases of jobs that have left.
func (l *Ledger) Run(ctx context.Context) {
	defer l.close()
	asked, doubt := map[string]time.Time{}, ""
	for tick := time.Tick(lookEvery); ctx.Err() == nil; {
		_ = l.Heed("") // it has nothing to fail for
		before := asked
		asked = map[string]time.Time{}
		for _, lease := range *l.binding.Load() {
			if asked[lease.Name()] = before[lease.Name()]; !due(lease, before[lease.Name()], time.Now()) {
				continue
			}
			asked[lease.Name()] = time.Now()
			if left, err := l.left(ctx, lease); left {
				l.expire(lease)
			} else if err != nil && ctx.Err() == nil && err.Error() != doubt {
				doubt = err.Error()
				l.record(event(true, "cannot tell whether Slurm job %d has ended, so its lease stands: %v", lease.Job, err))
			}
		}
		select {
		case <-tick:
		case <-ctx.Done():
		}
	}
}

// due reports whether it is time to ask again about a lease.
func due(l Lease, asked, now time.Time) bool {
	if asked.IsZero() {
		return now.Sub(l.Taken).Abs() >= lookEvery
	}
	return now.Sub(asked) >= min(asked.Sub(l.Taken), longestGap)
}

func (l *Ledger) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
}

func (l *Ledger) expire(lease Lease) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expired = append(l.expired, lease.Name())
	l.update()
	if err := stored.Write(l.path, version, l.expired); err != nil {
		l.record(event(true, "cannot note that %s has expired: %v", lease, err))
	}
}

// read returns the leases that bind, and forgets the expired ones that root has removed.
func (l *Ledger) read() ([]Lease, error) {
	leases, err := l.folder.read()
	l.expired = slices.DeleteFunc(l.expired, func(name string) bool { return !hasLease(leases, name) })
	return slices.DeleteFunc(leases, func(lease Lease) bool {
		return lease.Daemon != l.daemon || slices.Contains(l.expired, lease.Name())
	}), err
}

func (l *Ledger) update() {
	leases, err := l.read()
	events := changes(*l.binding.Swap(&leases), leases, l.expired)
	for _, e := range events {
		l.record(e)
	}
	if len(events) > 0 {
		l.refresh()
	}
	if err != nil && err.Error() != l.fault {
		l.fault = err.Error()
		l.record(event(true, "ignoring a lease: %s", oneLine(l.fault)))
	}
}

func changes(before, after []Lease, expired []string) (events []fleet.Event) {
	for _, l := range before {
		if slices.Contains(expired, l.Name()) {
			events = append(events, event(true, "%s has expired: the job has left the node, and its epilog did not run", l))
		} else if !hasLease(after, l.Name()) {
			events = append(events, event(false, "Slurm job %d has given back GPU %s", l.Job, fleet.JoinIndexes(l.GPUs)))
		}
	}
	for _, l := range after {
		if !hasLease(before, l.Name()) {
			events = append(events, event(false, "Slurm job %d has leased GPU %s", l.Job, fleet.JoinIndexes(l.GPUs)))
		}
	}
	return events
}

func hasLease(leases []Lease, name string) bool {
	return slices.ContainsFunc(leases, func(l Lease) bool { return l.Name() == name })
}

func event(trouble bool, format string, args ...any) fleet.Event {
	return fleet.Event{Kind: "lease", Message: fmt.Sprintf(format, args...), Trouble: trouble}
}
