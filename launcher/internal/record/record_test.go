package record

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

// The files in testdata/v1 are as the first release wrote them, and may never be edited.
func TestVersionOneRecordsOpenWhole(t *testing.T) {
	latest, err := Store{"testdata/v1"}.All()
	expect.OK(t, err)
	id := fleet.WorkerID{Model: "gemma", Replica: 1}
	spec, err := latest[0].Spec()
	expect.OK(t, err)
	pids, err := latest[0].PIDs()
	expect.OK(t, err)
	exit, err := latest[0].Exit()
	expect.OK(t, err)
	noon := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	want := []any{
		Spec{
			Attempt:   fleet.Attempt{Worker: id, Number: 3},
			Placement: fleet.Placement{Worker: id, Devices: []int{2, 3}, Tensor: 2, Memory: 0.8, Others: []int64{0, 1024}, Why: "weakest link NV18"},
			Digest:    "5e", Argv: []string{"vllm", "serve", "org/gemma"}, Dir: "/etc/launcherd",
			Address: fleet.Address{Network: "unix", Addr: "/tmp/launcherd-0/engine.sock"}, Scratch: "/tmp/launcherd-0",
			MetricsPort: 18082, Slots: 128, Started: noon,
		},
		PIDs{Shim: 10, Engine: 11},
		fleet.Exit{At: noon, Signal: 9, OOMKills: 1},
	}
	if diff := cmp.Diff(want, []any{spec, pids, exit}); diff != "" {
		t.Error(diff)
	}
}

func TestARecordRunsWhileItsLockIsHeld(t *testing.T) {
	r := Record{t.TempDir()}
	if r.Running() {
		t.Error("it runs before it has a lock")
	}
	lock, err := r.Lock()
	expect.OK(t, err)
	if !r.Running() {
		t.Error("it does not run under its lock")
	}
	ended := make(chan error)
	go func() { ended <- r.Wait() }()
	lock.Close()
	expect.OK(t, <-ended)
	if r.Running() {
		t.Error("it runs after its lock is gone")
	}
}

func TestOnlyTheLastAttemptsAreKept(t *testing.T) {
	s, id := Store{t.TempDir()}, fleet.WorkerID{Model: "m"}
	for range 12 {
		_, err := s.Create(Spec{Attempt: s.Next(id)})
		expect.OK(t, err)
	}
	if got := fmt.Sprint(s.Attempts(id)); got != "[3 4 5 6 7 8 9 10 11 12]" {
		t.Error(got)
	}
}

func TestEveryNameGetsAFolderOfItsOwnInsideTheStore(t *testing.T) {
	seen := map[string]bool{}
	long := strings.Repeat("é", 200)
	for _, name := range []string{"a/b", "a_b", "a+b", "..", "../x", ".hidden", long, long + "x"} {
		dir := Store{"/state"}.WorkerDir(fleet.WorkerID{Model: name})
		if seen[dir] || filepath.Dir(dir) != "/state" || len(dir) > 100 {
			t.Errorf("%q gets %s", name, dir)
		}
		seen[dir] = true
	}
}

func TestALogStaysWithinItsLimitAndIsFollowedAcrossItsParts(t *testing.T) {
	r := Record{t.TempDir()}
	log := r.OpenLog(100)
	defer log.Close()
	var written, followed strings.Builder
	var offset int64
	for i := range 100 {
		line := fmt.Sprintf("line %d\n", i)
		written.WriteString(line)
		_, _ = log.Write([]byte(line))
		if i%3 == 0 {
			text, next, err := r.Follow(offset)
			expect.OK(t, err)
			followed.Write(text)
			offset = next
		}
	}
	if diff := cmp.Diff(written.String(), followed.String()); diff != "" {
		t.Error(diff)
	}
	kept, _, err := r.Tail(1000)
	expect.OK(t, err)
	if len(kept) <= 100 || len(kept) > 200 || !strings.HasSuffix(written.String(), string(kept)) {
		t.Errorf("kept %q", kept)
	}
}

func TestALogThatCannotBeWrittenDoesNotBlockItsEngine(t *testing.T) {
	r := Record{filepath.Join(t.TempDir(), "not yet")}
	log := r.OpenLog(100)
	defer log.Close()
	if n, err := log.Write([]byte("lost")); n != 4 || err != nil {
		t.Errorf("got %d, %v", n, err)
	}
	expect.OK(t, os.Mkdir(r.Dir, 0o700))
	_, _ = log.Write([]byte("kept"))
	if text, _, _ := r.Tail(100); string(text) != "kept" {
		t.Errorf("got %q", text)
	}
}
