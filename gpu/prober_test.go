package gpu

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"launcherd/internal/fleet"
)

const cpuAnswer = `echo '{"version": 1, "kind": "cpu"}'`

func TestFailedProbeIsExplained(t *testing.T) {
	for script, want := range map[string]string{
		`echo '{"error": "no driver"}'`:           "cannot list the GPUs: no driver",
		`echo '{"version": 2}'`:                   "from one release",
		`head -c 5000000 /dev/zero`:               "is not an inventory",
		`printf 'broken\nstack\n' >&2 ; exit 255`: `(exit status 255) and said "broken"`,
	} {
		_, err := NewProber("sh", "-c", script).Probe(t.Context())
		wantError(t, err, want)
	}
	_, err := NewProber(filepath.Join(t.TempDir(), "launcherd")).Probe(t.Context())
	wantError(t, err, "the probe does not start")
}

// blocked starts a probe whose first child blocks on the pipe that is returned,
// gives that probe up, and returns the file in which each child makes a mark.
func blocked(t *testing.T, reader string) (p *Prober, pipe *os.File, marks string) {
	t.Helper()
	dir := t.TempDir()
	if err := syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600); err != nil {
		t.Fatal(err)
	}
	p = NewProber("sh", "-c", `cd "$0"; printf x >> marks; [ "$(cat marks)" = x ] && `+reader+` pipe; `+cpuAnswer, dir)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error)
	go func() {
		_, err := p.Probe(ctx)
		ended <- err
	}()
	pipe, err := os.OpenFile(filepath.Join(dir, "pipe"), os.O_WRONLY, 0) // waits for the reader
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { pipe.Close() })
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Fatalf("the probe ended with %v", err)
	}
	return p, pipe, filepath.Join(dir, "marks")
}

func wantAnswer(t *testing.T, p *Prober) {
	t.Helper()
	if inv, err := p.Probe(t.Context()); err != nil || inv.Kind != fleet.CPU {
		t.Errorf("got %+v, %v", inv, err)
	}
}

func TestC12BlockedProbeIsKilledWithItsChildren(t *testing.T) {
	p, _, _ := blocked(t, "cat")
	wantAnswer(t, p)
}

func TestC12ProbesThatCannotBeKilledDoNotPileUp(t *testing.T) {
	p, pipe, marks := blocked(t, "setsid cat") // out of the signal's reach
	for range 3 {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		_, err := p.Probe(ctx)
		cancel()
		wantError(t, err, "the NVIDIA driver does not answer")
	}
	if started, err := os.ReadFile(marks); err != nil || len(started) != 1 {
		t.Errorf("%d children were started (%v), want 1", len(started), err)
	}

	pipe.Close()
	wantAnswer(t, p)
}
