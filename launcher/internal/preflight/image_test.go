package preflight

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"launcherd/internal/engine/container"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

func TestAContainerEnginesComplaintCountsOnlyIfTheImageDidNotRun(t *testing.T) {
	for then, want := range map[string]string{parses: "<nil>", "exit 125": "may not make containers"} {
		b := newBench(t)
		b.script("bin/podman", `[ "$1" = run ] || exit 0; echo 'cannot find UID/GID for user a: no subuid ranges found' >&2; `+then)
		expect.Contains(t, fmt.Sprint(b.inImage().Check(t.Context(), func(string) {})), want)
	}
}

// The test runs itself as the daemon, which its container engine then kills.
func TestAChecksContainerDoesNotOutliveAKilledDaemon(t *testing.T) {
	b := newBench(t)
	if log := os.Getenv("CONTAINER_LOG"); log != "" {
		b.env.Set("CONTAINER_LOG", log)
		b.script("bin/podman", `echo "$*" >>"$CONTAINER_LOG"; [ "$1" != run ] || kill -s KILL $PPID`)
		t.Fatal(b.inImage().Check(t.Context(), func(string) {}))
	}
	daemon := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	daemon.Env = append(os.Environ(), "CONTAINER_LOG="+b.path("log"), "TMPDIR="+b.dir)
	expect.Contains(t, fmt.Sprint(daemon.Run()), "killed")
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		log, _ := os.ReadFile(b.path("log"))
		name := regexp.MustCompile(`run --name=(\S+)`).FindSubmatch(log)
		if name != nil && strings.Contains(string(log), "rm --force --time=0 "+string(name[1])) && !exists(b.path(string(name[1]))) {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("the container or its folder is left:\n%s", log)
		}
	}
}

func (b *bench) inImage() Worker {
	b.m.Source = b.dir
	b.m.Runtime.Container = &fleet.Container{Engine: fleet.Podman, Program: b.path("bin/podman"), Image: "vllm:1"}
	w := b.worker()
	image := container.Around(b.m, w.Command, b.dir, b.env)
	w.Image = &image
	return w
}
