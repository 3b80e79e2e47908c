package pluginhost

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

func impatient(deadline time.Duration) fleet.Plugin {
	spec := specOf()
	spec.Deadline = deadline
	return spec
}

func (r *rig) awaitAnswer() {
	r.t.Helper()
	await(r.t, "the plugin routes", func() bool { return r.Route(r.t.Context(), question("pick")) == picked })
}

func TestACrashedPluginIsRestartedAndQuoted(t *testing.T) {
	t.Parallel()
	r := running(t, specOf())
	r.expect("crash", fleet.Answer{})
	r.awaitReady(1)
	r.expect("pick", picked)
	expect.Contains(t, r.events.String(), `plugin-failed: plugin "p" ended (exit status 2, after "panic: lost [hidden]")`, "restarting in 250ms")

	expect.OK(t, syscall.Kill(r.State().PID, syscall.SIGKILL))
	r.awaitReady(2)
	expect.Contains(t, r.events.String(), "ended (signal: killed)", "restarting in 500ms")
}

func TestAFrozenPluginIsKilledEvenIfNoMoreRequestsCome(t *testing.T) {
	t.Parallel()
	r := running(t, impatient(50*time.Millisecond))
	pid := r.State().PID
	freeze(t, pid)
	q := question("pick")
	q.Prompt = make([]byte, maxPrompt) // more than the socket holds
	if got := r.Route(t.Context(), q); got != (fleet.Answer{}) {
		t.Errorf("a frozen plugin answered %+v", got)
	}
	r.awaitReady(1)
	r.awaitAnswer()
	expect.Contains(t, r.events.String(), "did not answer within 50ms", "raise plugins.p.deadline", "was frozen")
	if alive(pid) {
		t.Error("the frozen process is still there")
	}
}

func freeze(t *testing.T, pid int) {
	expect.OK(t, syscall.Kill(pid, syscall.SIGSTOP))
	await(t, "it has stopped", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return strings.Contains(string(stat), ") T ")
	})
}

func TestAPluginThatIsAliveButNeverAnswersIsRestarted(t *testing.T) {
	t.Parallel()
	r := running(t, impatient(10*time.Millisecond))
	await(t, "it is restarted", func() bool {
		r.expect("hang", fleet.Answer{})
		return r.State().Restarts > 0
	})
	expect.Contains(t, r.events.String(), "kept missing its deadline")
}

func TestOneStallIsNoReasonToRestartHoweverManyRequestsItCatches(t *testing.T) {
	t.Parallel()
	r := running(t, impatient(200*time.Millisecond))
	pid := r.State().PID
	var requests sync.WaitGroup
	for range 100 {
		requests.Go(func() { r.expect("hang", fleet.Answer{}) })
	}
	requests.Wait()
	r.awaitAnswer()
	if s := r.State(); s.PID != pid || s.Fallbacks < 100 {
		t.Errorf("state is %+v, want process %d still", s, pid)
	}
}

func TestASilentPluginCostsOnlyAFewRequestsItsDeadline(t *testing.T) {
	var p pulse
	began, asked := time.Now(), 0
	for now := began; ; now = now.Add(time.Millisecond) {
		if !p.worthAsking(now) {
			continue
		}
		if asked++; p.missed() {
			if took := now.Sub(began); asked != 15 || took < 2*time.Second || took > 4*time.Second {
				t.Errorf("gave up after %s, and after %d requests had waited", took, asked)
			}
			break
		}
	}
	p.answered()
	if !p.worthAsking(began) || p.missed() || !p.worthAsking(began) {
		t.Error("an answer does not restore trust")
	}
}

func TestAPluginThatCannotStartIsExplainedAndTriedAgain(t *testing.T) {
	shell := func(script string) []string { return []string{"sh", "-c", script} }
	for name, c := range map[string]struct {
		command []string
		want    string
	}{
		"missing":        {[]string{"./absent"}, "no such file or directory): check plugins.p.command"},
		"not executable": {[]string{"./wire/wire.go"}, "permission denied): check plugins.p.command"},
		"no plugin":      {shell("echo usage: nope; exit 3"), `ended before it served (exit status 3, after "usage: nope")`},
		"other version":  {shell("echo '1|2|unix|s|grpc'; sleep 600"), "speaks version 2 of the protocol, and this launcherd version 1"},
		"no socket":      {shell("echo '1|1|unix|s|grpc'; sleep 600"), "s is not a Unix socket in $PLUGIN_UNIX_SOCKET_DIR"},
		"greedy":         {specOf("env", "TEST_HEADERS="+strings.Repeat("h,", 32)+"h").Command, "asks for 33 headers: the limit is 32"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec := specOf()
			spec.Command = c.command
			r := launch(t, spec)
			await(t, "it is tried again", func() bool { return r.State().Restarts > 0 })
			r.expect("pick", fleet.Answer{})
			expect.Contains(t, r.State().Error, c.want)
			expect.Contains(t, r.events.String(), c.want)
			if s := r.State(); s.State == ready || s.Fallbacks != 1 || r.Needs().Prompt {
				t.Errorf("state is %+v, and needs %+v", s, r.Needs())
			}
		})
	}
}

func TestACrashLoopIsAFewEventsAndAMendedFaultLeavesTheStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var kinds []string
		r := newReport("p", func(e fleet.Event) { kinds = append(kinds, strings.TrimPrefix(e.Kind, "plugin-")) })
		loop := func(times int) {
			for range times {
				r.failed("ended", time.Second)
				r.ready(1)
			}
		}
		loop(100)
		if r.current().Error != "ended" {
			t.Error("the status does not tell of a fresh fault")
		}
		time.Sleep(eventPeriod)
		if r.current().Error != "" {
			t.Error("the status tells of an old fault")
		}
		loop(1)
		r.close()
		loop(1)
		if got, want := strings.Join(kinds, " ")+" ", strings.Repeat("failed ready ", 4); got != want {
			t.Errorf("events are %q, want %q", got, want)
		}
	})
}

// pidIn waits for a process to write its id to a file.
func pidIn(t *testing.T, file string) (pid int) {
	await(t, file+" is written", func() bool {
		text, _ := os.ReadFile(file)
		pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return pid != 0
	})
	return pid
}

func TestCloseEndsAPluginAndItsChildrenInAnyState(t *testing.T) {
	for name, then := range map[string]string{"starting": "wait", "frozen": `exec "$0"`} {
		t.Run(name, func(t *testing.T) {
			spec := specOf("sh", "-c", "sleep 600 & echo $! >child; echo $$ >parent; "+then)
			spec.Dir = t.TempDir()
			r := launch(t, spec)
			parent, child := pidIn(t, spec.Dir+"/parent"), pidIn(t, spec.Dir+"/child")
			if name == "frozen" {
				r.awaitReady(0)
				freeze(t, parent)
			}
			before := r.events.String()
			r.Close()
			r.expect("pick", fleet.Answer{})
			if alive(parent) || r.events.String() != before {
				t.Error("the process is left, or its end was an event")
			}
			await(t, "its child has ended", func() bool { return !alive(child) })
		})
	}
}

func TestAPluginEndsWithADaemonThatIsKilled(t *testing.T) {
	const plugin = `sh -c 'echo $$ >pid; exec "$0"' "$0"`
	for name, script := range map[string]string{"frozen": "exec " + plugin, "behind a wrapper": plugin + "; true"} {
		t.Run(name, func(t *testing.T) {
			var said journal
			dir := t.TempDir()
			daemon := exec.Command(specOf().Command[0], "sh", "-c", script)
			daemon.Dir, daemon.Env, daemon.Stdout = dir, append(os.Environ(), "TEST_ROLE=daemon"), &said
			expect.OK(t, daemon.Start())
			t.Cleanup(func() { _, _ = daemon.Process.Kill(), daemon.Wait() })
			await(t, "the plugin is ready", func() bool { return strings.Contains(said.String(), "plugin-ready") })
			pid := pidIn(t, dir+"/pid")
			if name == "frozen" {
				freeze(t, pid)
			}
			expect.OK(t, daemon.Process.Kill())
			await(t, "the plugin has ended", func() bool { return !alive(pid) })
		})
	}
}

func TestTheSocketIsPrivateAndLeavesNoFileUnderAnyTMPDIR(t *testing.T) {
	for _, length := range []int{1, 150} {
		tmp := filepath.Join(t.TempDir(), strings.Repeat("t", length))
		expect.OK(t, os.Mkdir(tmp, 0o755))
		t.Setenv("TMPDIR", tmp)
		r := running(t, specOf("sh", "-c", `stat -L -c mode:%a "$PLUGIN_UNIX_SOCKET_DIR"; exec "$0"`))
		r.expect("pick", picked)
		expect.Contains(t, r.log.String(), "mode:700")
		if left, err := os.ReadDir(tmp); err != nil || len(left) > 0 {
			t.Errorf("TMPDIR holds %v (%v)", left, err)
		}
	}
}

func TestFailedStartsLeaveNoFileOrDescriptor(t *testing.T) {
	tmp := filepath.Join(t.TempDir(), strings.Repeat("t", 150))
	t.Setenv("TMPDIR", tmp)
	fail := func(want string, command ...string) {
		r := launch(t, fleet.Plugin{Name: "p", Command: command})
		r.awaitText(&r.events, want)
		r.Close()
	}
	fail("check the daemon's TMPDIR", "true")
	expect.OK(t, os.Mkdir(tmp, 0o755))
	fail("ended before it served", "true")
	before, _ := os.ReadDir("/proc/self/fd")
	fail("ended before it served", "true")
	fail("cannot start", "./absent")
	fail("cannot start", "absent-from-the-path")
	after, _ := os.ReadDir("/proc/self/fd")
	if left, _ := os.ReadDir(tmp); len(left) > 0 || len(after) > len(before) {
		t.Errorf("TMPDIR holds %v, and %d descriptors became %d", left, len(before), len(after))
	}
}
