package jobdir

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"launcherd/internal/expect"
)

func made(t *testing.T, parent string) *Dir {
	t.Helper()
	d, err := Make(parent)
	expect.OK(t, err)
	t.Cleanup(d.Remove)
	return d
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// abandon does what the death of a folder's owner would, even while a fork elsewhere has a copy of the descriptor.
func abandon(t *testing.T, d *Dir) {
	t.Helper()
	expect.OK(t, unix.Flock(int(d.lock.Fd()), unix.LOCK_UN))
}

func TestASweepTakesAllOfADeadJobAndNothingElse(t *testing.T) {
	parent, elsewhere := t.TempDir(), t.TempDir()
	live, dead := made(t, parent), made(t, parent)
	link, endpoint := filepath.Join(parent, prefix+"link"), filepath.Join(elsewhere, "endpoint")
	expect.OK(t, os.Symlink(elsewhere, link))
	expect.OK(t, dead.Publish(endpoint, []byte("key")))
	stray := exec.CommandContext(t.Context(), "sh", "-c", "echo; read -r line")
	stray.Env = []string{dead.Mark()}
	_, err := stray.StdinPipe()
	expect.OK(t, err)
	running, err := stray.StdoutPipe()
	expect.OK(t, err)
	expect.OK(t, stray.Start())
	_, err = running.Read(make([]byte, 1))
	expect.OK(t, err)

	abandon(t, dead)
	Sweep(parent)
	for path, want := range map[string]bool{live.Path: true, link: true, elsewhere: true, dead.Path: false, endpoint: false} {
		if exists(path) != want {
			t.Errorf("%s exists: %v", path, !want)
		}
	}
	if err := stray.Wait(); err == nil || err.Error() != "signal: killed" {
		t.Errorf("the dead job's process ended with %v", err)
	}
	if others := Of(os.Getuid()+1, parent); others != nil {
		t.Errorf("another user has %v", others)
	}
}

func TestASweepNeverTakesAFolderThatIsBeingMade(t *testing.T) {
	parent, done := t.TempDir(), make(chan struct{})
	var sweeper sync.WaitGroup
	sweeper.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				Sweep(parent)
			}
		}
	})
	var dirs []*Dir
	for range 50 {
		dirs = append(dirs, made(t, parent))
	}
	close(done)
	sweeper.Wait()
	for _, d := range dirs {
		if !exists(d.Path) {
			t.Errorf("%s has gone", d.Path)
		}
	}
}

func TestAJobLeavesTheFileThatALaterOnePublished(t *testing.T) {
	parent := t.TempDir()
	first, second, path := made(t, parent), made(t, parent), filepath.Join(parent, "endpoint")
	expect.OK(t, first.Publish(path, []byte("first")))
	expect.OK(t, second.Publish(path, []byte("second")))
	first.Remove()
	if text, _ := os.ReadFile(path); string(text) != "second" {
		t.Errorf("the file holds %q", text)
	}
}

func TestATMPDIRThatCannotBeUsedIsPassedOver(t *testing.T) {
	for _, dir := range []string{"relative", filepath.Join(t.TempDir(), "missing")} {
		if t.Setenv("TMPDIR", dir); Local() != Short {
			t.Errorf("with %s, the folder is made in %s", dir, Local())
		}
	}
}
