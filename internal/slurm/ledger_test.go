package slurm

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

const socket = "/run/launcherd/control.sock"

// ownFolder is one in which whoever runs the tests stands for root.
func ownFolder(t *testing.T) Folder {
	return Folder{filepath.Join(t.TempDir(), "leases"), uint32(os.Geteuid())}
}

func lease(t *testing.T, f Folder, job uint32, gpus ...int) Lease {
	t.Helper()
	l := Lease{Job: job, GPUs: gpus, Taken: time.Now(), Daemon: socket}
	expect.OK(t, f.take(l))
	return l
}

// holds returns the reason for which each of four GPUs is held, separated by bars.
func holds(l *Ledger) string {
	var reasons []string
	for _, d := range l.hold(crossed()).Devices {
		reasons = append(reasons, strings.TrimPrefix(d.Hold.Reason, "held by Slurm "))
	}
	return strings.Join(reasons, "|")
}

// A daemon is a ledger, what it has told its watcher, and a controller for it to ask.
type daemon struct {
	*Ledger
	mu                  sync.Mutex
	events              []string
	refreshes, question int
	answer              func() (left bool, err error)
}

func watch(f Folder, stateDir string) *daemon {
	d := &daemon{Ledger: f.Ledger(socket, stateDir), answer: func() (bool, error) { return false, nil }}
	d.Watch(func(e fleet.Event) { d.with(func() { d.events = append(d.events, e.Message) }) }, func() { d.with(func() { d.refreshes++ }) })
	d.left = func(context.Context, Lease) (left bool, err error) {
		d.with(func() { d.question++; left, err = d.answer() })
		return left, err
	}
	return d
}

func (d *daemon) with(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

// after lets virtual time pass while the controller gives one answer.
func (d *daemon) after(wait time.Duration, left bool, err error) {
	d.with(func() { d.answer = func() (bool, error) { return left, err } })
	time.Sleep(wait)
	synctest.Wait()
}

func TestAGPUIsHeldUntilItsLastJobGivesItBack(t *testing.T) {
	f := ownFolder(t)
	lease(t, f, 1, 0, 1)
	d := watch(f, t.TempDir())
	expect.Equal(t, "from the start", holds(d.Ledger), "job 1|job 1||")

	expect.OK(t, d.Heed(lease(t, f, 11, 1).Name()))
	expect.OK(t, d.Heed(""))
	expect.Equal(t, "with two jobs", holds(d.Ledger), "job 1|jobs 1, 11||")

	_, err := f.release(1)
	expect.OK(t, errors.Join(err, d.Heed("")))
	expect.Equal(t, "after the first", holds(d.Ledger), "|job 11||")
	expect.Equal(t, "events", d.events, []string{"Slurm job 11 has leased GPU 1", "Slurm job 1 has given back GPU 0,1"})
	expect.Equal(t, "refreshes", d.refreshes, 2)
}

func TestALeaseHidesNoQuarantineAndChangesNoInventory(t *testing.T) {
	f := ownFolder(t)
	lease(t, f, 1, 0, 1)
	inv := crossed()
	inv.Devices[0].Hold.Kind = fleet.Quarantine
	held := f.Ledger(socket, t.TempDir()).hold(inv)
	expect.Equal(t, "kinds", []fleet.HoldKind{held.Devices[0].Hold.Kind, held.Devices[1].Hold.Kind, inv.Devices[1].Hold.Kind},
		[]fleet.HoldKind{fleet.Quarantine, fleet.Lease, ""})
}

func TestALeaseBindsOnlyTheDaemonThatItNames(t *testing.T) {
	f := ownFolder(t)
	l := lease(t, f, 1, 0)
	own := f.Ledger("/tmp/job-1/control.sock", t.TempDir())
	expect.Equal(t, "the job's own launcher", holds(own), "|||")
	if own.Heed(l.Name()) == nil {
		t.Error("it claims to heed the lease")
	}
}

func TestALeaseThatRootMayNotHaveWrittenIsIgnoredAndReportedOnce(t *testing.T) {
	for name, spoil := range map[string]func(f *Folder, file string) error{
		"another's folder": func(f *Folder, _ string) error { f.owner++; return nil },
		"an open folder":   func(f *Folder, _ string) error { return os.Chmod(f.dir, 0o777) },
		"an open file":     func(_ *Folder, file string) error { return os.Chmod(file, 0o664) },
		"a link": func(f *Folder, file string) error {
			return errors.Join(os.Rename(file, f.dir+".json"), os.Symlink(f.dir+".json", file))
		},
		"another name":   func(f *Folder, file string) error { return os.Rename(file, f.dir+"/1.json") },
		"a newer format": func(_ *Folder, file string) error { return os.WriteFile(file, []byte(`{"version": 2}`), 0o644) },
	} {
		f := ownFolder(t)
		l := lease(t, f, 1, 0)
		expect.OK(t, spoil(&f, filepath.Join(f.dir, l.Name())))
		d := watch(f, t.TempDir())
		if d.Heed(l.Name()) == nil || d.Heed("") != nil || holds(d.Ledger) != "|||" || len(d.events) != 1 || !strings.Contains(d.events[0], f.dir) {
			t.Errorf("%s: holds %q and events %q", name, holds(d.Ledger), d.events)
		}
	}
}

func TestTheDaemonsUserCanReadALeaseWhateverTheUmask(t *testing.T) {
	f := ownFolder(t)
	defer syscall.Umask(syscall.Umask(0o077))
	l := lease(t, f, 1, 0)
	for path, want := range map[string]os.FileMode{f.dir: 0o755, filepath.Join(f.dir, l.Name()): 0o644} {
		info, err := os.Stat(path)
		expect.OK(t, err)
		expect.Equal(t, path, info.Mode().Perm(), want)
	}
}

func TestALeaseExpiresOnlyOnTheControllersWord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, state := ownFolder(t), t.TempDir()
		d := watch(f, state)
		go d.Run(t.Context())
		synctest.Wait()
		lease(t, f, 7, 2)

		d.after(2*time.Hour, false, nil)
		expect.Equal(t, "found unprompted, and kept while the job runs", holds(d.Ledger), "||job 7|")
		if d.question < 24 || d.question > 32 {
			t.Errorf("the controller was asked %d times in two hours", d.question)
		}
		d.after(time.Hour, false, errors.New("no controller"))
		expect.Equal(t, "while the controller is down", holds(d.Ledger), "||job 7|")
		d.after(longestGap, true, nil)
		expect.Equal(t, "once the job has left", holds(d.Ledger), "|||")
		expect.Equal(t, "events", d.events, []string{
			"Slurm job 7 has leased GPU 2",
			"cannot tell whether Slurm job 7 has ended, so its lease stands: no controller",
			"Slurm job 7's lease on GPU 2 has expired: the job has left the node, and its epilog did not run",
		})
		expect.Equal(t, "for the next daemon", holds(f.Ledger(socket, state)), "|||")

		d.after(time.Second, false, nil)
		expect.OK(t, d.Heed(lease(t, f, 7, 3).Name()))
		expect.Equal(t, "when the job is requeued", holds(d.Ledger), "|||job 7")
	})
}

func TestADaemonThatIsNoLongerInChargePromisesNothing(t *testing.T) {
	d := watch(ownFolder(t), t.TempDir())
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if d.Run(ctx); d.Heed("") == nil {
		t.Error("it still heeds leases")
	}
}
