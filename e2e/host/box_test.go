//go:build real

// Package host tests the .deb as an administrator meets it, under real systemd and Slurm in throw-away containers.
// It needs root and what `make test-real-host` prepares.
package host

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"launcherd/internal/expect"
)

// Paths in every box.
const (
	repository = "/mnt/launcherd" // a copy of this repository, which every user can read
	deb        = "/mnt/launcherd.deb"
	enginesim  = repository + "/bin/enginesim"
)

// patience is how long anything that should happen may take; only a failing test waits it out.
const patience = 2 * time.Minute

// A box is a booted Debian system with loopback as its only network. What is written in it is lost when its test ends.
type box struct {
	t    testing.TB
	dir  string // of the root file system that all boxes start from
	name string
}

var boxes atomic.Int64

// boot starts a box. Options go to `systemd-box.sh up`.
func boot(t testing.TB, options ...string) *box {
	t.Helper()
	b := &box{t: t, dir: prepared(t, "LAUNCHERD_TEST_BOX"), name: fmt.Sprintf("box-%d-%d", os.Getpid(), boxes.Add(1))}

	// The holder takes the box down when its input ends, and so also if this process panics or is killed.
	holder := b.script("hold")
	holder.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	holder.Stderr = os.Stderr
	lifeline, err := holder.StdinPipe()
	expect.OK(t, err)
	expect.OK(t, holder.Start())
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the journal:\n%s", b.try("journalctl", "--output=short-precise", "--no-hostname", "--lines=100").all())
		}
		expect.OK(t, errors.Join(lifeline.Close(), holder.Wait()))
	})

	binds := []string{"--bind-ro", "../..:/mnt/clone", "--bind-ro", prepared(t, "LAUNCHERD_TEST_DEB") + ":" + deb}
	b.succeed(b.script("up", append(binds, options...)...))
	b.sh("mkdir " + repository + "; tar -cC /mnt/clone --mode a+rX --exclude ./.git --exclude ./dist --exclude './bin/launcher*' . | tar -xC " + repository)
	return b
}

// cutPower ends every process at once, and boots the box again with what it has written. Its clients are then of no use.
func (b *box) cutPower() {
	b.t.Helper()
	b.succeed(b.script("reset"))
}

func prepared(t testing.TB, variable string) string {
	t.Helper()
	path := os.Getenv(variable)
	if path == "" {
		t.Fatalf("%s is not set: run `make test-real-host`", variable)
	}
	return path
}

func (b *box) script(verb string, args ...string) *exec.Cmd {
	cmd := exec.Command("../../scripts/systemd-box.sh", slices.Concat([]string{verb, b.dir}, args)...)
	cmd.Env = append(os.Environ(), "BOX_NAME="+b.name)
	return cmd
}

// command prepares a command in the box: as root, or as another user if argv begins "--user", NAME.
func (b *box) command(argv ...string) *exec.Cmd { return b.script("exec", argv...) }

// An outcome is how a command ended.
type outcome struct {
	code           int
	stdout, stderr string
}

func (o outcome) all() string { return o.stdout + o.stderr }

func (b *box) execute(cmd *exec.Cmd) outcome {
	b.t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		expect.OK(b.t, err)
	}
	return outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func (b *box) succeed(cmd *exec.Cmd) string {
	b.t.Helper()
	o := b.execute(cmd)
	if o.code != 0 {
		b.t.Fatalf("%q: exit status %d\n%s", cmd.Args[3:], o.code, o.all())
	}
	return strings.TrimSpace(o.stdout)
}

// try runs a command that may fail.
func (b *box) try(argv ...string) outcome {
	b.t.Helper()
	return b.execute(b.command(argv...))
}

// run runs a command that must succeed, and returns its standard output, trimmed.
func (b *box) run(argv ...string) string {
	b.t.Helper()
	return b.succeed(b.command(argv...))
}

// sh is run for a shell script.
func (b *box) sh(script string) string {
	b.t.Helper()
	return b.run("sh", "-ec", script)
}

// write makes a file and its folders. The mode is as chmod takes it.
func (b *box) write(path, mode, text string) {
	b.t.Helper()
	cmd := b.command("install", "-D", "--mode", mode, "/dev/stdin", path)
	cmd.Stdin = strings.NewReader(text)
	b.succeed(cmd)
}

// install installs the package under test, which starts the service.
func (b *box) install() {
	b.t.Helper()
	b.run("dpkg", "-i", deb)
}

func (b *box) await(what string, happened func() bool) {
	b.t.Helper()
	tick := time.Tick(100 * time.Millisecond)
	for deadline := time.Now().Add(patience); !happened(); <-tick {
		if time.Now().After(deadline) {
			b.t.Fatalf("still waiting until %s\n%s", what, b.try("launcherctl", "status").all())
		}
	}
}
