package health

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"launcherd/internal/fleet"
)

// scripted returns a watcher whose child is a shell script, and all that it reports, in order.
// In the script, `xid NAME` reports an Xid whose code is the child's PID.
func scripted(t *testing.T, script string) (w *watcher, dir string, said chan string) {
	dir, said = t.TempDir(), make(chan string, 100)
	return &watcher{
		command: []string{"sh", "-c", `cd "$0"; xid() { echo "{\"uuid\": \"$1\", \"code\": $$}"; }; ` + script, dir},
		heard:   func(xid fleet.Xid) { said <- fmt.Sprint(xid.UUID, " ", xid.Code) },
		failed:  func(err error) { said <- fmt.Sprint("failed: ", err) },
	}, dir, said
}

func TestAFailingChildIsReportedOnceAndStartedAgain(t *testing.T) {
	t.Parallel()
	w, _, said := scripted(t, `[ -e failed ] || { touch failed; echo "launcherd: no driver" >&2; exit 1; }; echo {}; xid back; exec cat`)
	w.watch(t.Context(), []int{0})
	equal(t, <-said, "failed: it ended (exit status 1): no driver")
	equal(t, <-said, "failed: <nil>")
	mentions(t, <-said, "back")
}

func TestASilentChildIsKilledAndReplaced(t *testing.T) {
	t.Parallel()
	w, dir, said := scripted(t, `[ -e mended ] || exec cat; echo {}; xid back; while echo {}; do sleep 0.05; done`)
	w.silence = 500 * time.Millisecond
	w.watch(t.Context(), []int{0})
	mentions(t, <-said, "does not answer")
	equal(t, os.WriteFile(filepath.Join(dir, "mended"), nil, 0o600), nil)
	equal(t, <-said, "failed: <nil>")
}

func TestAChildIsRelievedOnlyOnceTheNextListens(t *testing.T) {
	t.Parallel()
	w, dir, said := scripted(t, `[ $# = 1 ] && cat gate; xid "on-$#"; cat; xid "off-$#"`)
	equal(t, syscall.Mkfifo(filepath.Join(dir, "gate"), 0o600), nil)
	w.watch(t.Context(), []int{0, 1})
	mentions(t, <-said, "on-2")
	w.watch(t.Context(), []int{0, 1})
	w.watch(t.Context(), []int{1})

	gate, err := os.OpenFile(filepath.Join(dir, "gate"), os.O_WRONLY, 0) // waits for the next child
	equal(t, err, nil)
	equal(t, len(said), 0)
	gate.Close()
	mentions(t, []string{<-said, <-said}, "on-1", "off-2")

	w.watch(t.Context(), nil)
	mentions(t, <-said, "off-1")
	w.shifts.Wait()
}

func TestAChildThatHeedsNothingEndsWithTheDaemon(t *testing.T) {
	t.Parallel()
	w, _, said := scripted(t, `xid x; exec sleep 600`)
	ctx, stop := context.WithCancel(t.Context())
	w.watch(ctx, []int{0})
	pid, _ := strconv.Atoi((<-said)[len("x "):])
	stop()
	w.shifts.Wait()
	equal(t, syscall.Kill(pid, 0), error(syscall.ESRCH))
	equal(t, len(said), 0)
}
