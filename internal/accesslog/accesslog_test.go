package accesslog

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"launcherd/internal/expect"
)

type rig struct {
	*Log
	path  string
	lost  atomic.Int64
	notes bytes.Buffer
}

func open(t *testing.T) *rig {
	r := &rig{path: filepath.Join(t.TempDir(), "access.log")}
	var err error
	r.Log, err = Open(r.path, func(n int) { r.lost.Add(int64(n)) }, slog.New(slog.NewTextHandler(&r.notes, nil)))
	expect.OK(t, err)
	return r
}

func (r *rig) write(t *testing.T, id string) {
	r.Add(&Entry{RequestID: id})
	r.Wait(t.Context())
}

func lines(t *testing.T, path string) []string {
	t.Helper()
	text, err := os.ReadFile(path)
	expect.OK(t, err)
	return slices.Collect(strings.Lines(string(text)))
}

func TestAStuckDiskHoldsUpNobodyAndEveryLostLineIsCounted(t *testing.T) {
	r := open(t)
	stuck := flock.New(r.path)
	expect.OK(t, stuck.Lock())
	const added = 20_000 // more than a batch and a full queue
	for range added {
		r.Add(&Entry{Model: strings.Repeat("m", 1000)})
	}
	soon, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	r.Wait(soon)
	expect.OK(t, stuck.Unlock())
	r.Wait(t.Context())
	if kept, lost := len(lines(t, r.path)), int(r.lost.Load()); kept == 0 || lost == 0 || kept+lost != added {
		t.Errorf("of %d lines, %d were written and %d counted as dropped", added, kept, lost)
	}
}

func TestAFileThatIsMovedAwayIsMadeAnew(t *testing.T) {
	r := open(t)
	r.write(t, "first")
	expect.OK(t, os.Rename(r.path, r.path+".1"))
	r.write(t, "second")
	if got := lines(t, r.path); len(got) != 1 || !strings.Contains(got[0], "second") || len(lines(t, r.path+".1")) != 1 {
		t.Errorf("the new file has %q", got)
	}
}

func TestAFailureIsToldOnceAndWritingGoesOnAfterIt(t *testing.T) {
	r := open(t)
	expect.OK(t, os.RemoveAll(filepath.Dir(r.path)))
	r.write(t, "lost")
	r.write(t, "lost")
	expect.OK(t, os.Mkdir(filepath.Dir(r.path), 0o700))
	r.write(t, "kept")
	if notes := r.notes.String(); r.lost.Load() != 2 || len(lines(t, r.path)) != 1 || strings.Count(notes, "cannot write") != 1 || !strings.Contains(notes, "written again") {
		t.Errorf("%d dropped, %q written, and the daemon's log has:\n%s", r.lost.Load(), lines(t, r.path), notes)
	}
}

func TestAFullDiskLeavesNoHalfLine(t *testing.T) {
	f := file{filepath.Join(t.TempDir(), "access.log"), maxSize}
	var usual syscall.Rlimit
	expect.OK(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	const room = 1 << 20 // the limit is on all of the process's files
	expect.OK(t, f.append([]byte("whole\n")))
	expect.OK(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: room, Max: usual.Max}))
	err := f.append(bytes.Repeat([]byte("too long\n"), room))
	expect.OK(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))
	if got := lines(t, f.path); err == nil || len(got) != 1 {
		t.Errorf("%d lines after the error %v", len(got), err)
	}
}

func TestWritersThatShareAFileMoveItOnceAndLoseNothing(t *testing.T) {
	const writers, each, size = 4, 50, len("0.00\n")
	for range 10 {
		f := file{filepath.Join(t.TempDir(), "access.log"), writers * each / 2 * int64(size)}
		var all sync.WaitGroup
		for w := range writers {
			all.Go(func() {
				for i := range each {
					if err := f.append(fmt.Appendf(nil, "%d.%02d\n", w, i)); err != nil {
						t.Error(err)
					}
				}
			})
		}
		all.Wait()
		old, present := lines(t, f.path+".old"), lines(t, f.path)
		if distinct := slices.Compact(slices.Sorted(slices.Values(slices.Concat(old, present)))); len(old) != len(present) || len(distinct) != writers*each {
			t.Fatalf("%d old lines and %d new, of which %d differ", len(old), len(present), len(distinct))
		}
		expect.OK(t, f.append([]byte("next\n")))
		if !slices.Equal(lines(t, f.path+".old"), present) || len(lines(t, f.path)) != 1 {
			t.Fatal("the full file did not replace the old one")
		}
	}
}

func TestOnlyAPlainFileIsTaken(t *testing.T) {
	dir := t.TempDir()
	expect.OK(t, syscall.Mkfifo(dir+"/pipe", 0o600))
	expect.OK(t, os.Symlink(dir+"/file", dir+"/link"))
	for _, path := range []string{dir, dir + "/pipe", dir + "/link"} {
		if _, err := Open(path, nil, nil); err == nil || !strings.Contains(err.Error(), "not a plain file") {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestOnlyAValidTraceparentGivesATraceID(t *testing.T) {
	const trace, parent = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	const good = "00-" + trace + "-" + parent + "-01"
	for header, want := range map[string]string{
		good:                      trace,
		"01" + good[2:] + "-more": trace,
		good + "-more":            "",
		good + "0":                "",
		good[:54]:                 "",
		"ff" + good[2:]:           "",
		strings.ToUpper(good):     "",
		strings.Replace(good, trace, strings.Repeat("0", 32), 1):  "",
		strings.Replace(good, parent, strings.Repeat("0", 16), 1): "",
	} {
		if got := TraceID([]string{header}); got != want {
			t.Errorf("%s gives %q", header, got)
		}
	}
	if TraceID(nil) != "" || TraceID([]string{good, good}) != "" {
		t.Error("none or two headers give an id")
	}
}
