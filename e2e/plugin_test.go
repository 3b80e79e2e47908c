package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

// pluginPage returns the first block of a language in the manual's page on plugins.
func pluginPage(t *testing.T, language string) string {
	t.Helper()
	page, err := os.ReadFile("../docs/plugins.md")
	expect.OK(t, err)
	_, rest, found := strings.Cut(string(page), "```"+language+"\n")
	if !found {
		t.Fatalf("the page has no %s block", language)
	}
	block, _, _ := strings.Cut(rest, "```")
	return block
}

// buildThePagesPlugin follows the page in an empty folder, and returns the program.
func buildThePagesPlugin(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	clone, err := filepath.Abs("..")
	expect.OK(t, err)
	expect.OK(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(pluginPage(t, "go")), 0o644))
	cmd := exec.Command("sh", "-ec", pluginPage(t, "sh"))
	// The checksum database is a server. All else is in a module cache that `go mod download` has filled.
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "LAUNCHERD="+clone, "GOSUMDB=off", "GOWORK=off")
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		cmd.Env = append(cmd.Env, "GOFLAGS=-race") // and so gRPC is not compiled twice
	}
	if o := execute(t, cmd); o.code != 0 {
		t.Fatalf("the page's commands fail:\n%s", o.all())
	}
	return filepath.Join(dir, "triage")
}

func (n *node) plugin() fleet.PluginState {
	n.t.Helper()
	return n.status().Plugins[0]
}

func (n *node) awaitPlugin(restarts int) (p fleet.PluginState) {
	n.t.Helper()
	n.await("the plugin is ready", func() bool { p = n.plugin(); return p.State == "ready" && p.Restarts >= restarts })
	return p
}

func TestAPluginBuiltByFollowingThePage(t *testing.T) {
	t.Parallel()
	triage := buildThePagesPlugin(t)
	long := strings.Repeat("word ", 1000)
	serveWith := func(t *testing.T, deadline string) *node {
		t.Parallel()
		n := serve(t, strings.NewReplacer("/path/to/triage", triage, "50ms", deadline).Replace(pluginPage(t, "toml")))
		n.awaitPlugin(0)
		return n
	}

	t.Run("explains itself when run by hand", func(t *testing.T) {
		o := execute(t, exec.Command(triage))
		expect.Equal(t, "exit status", o.code, 2)
		expect.Contains(t, o.stderr, "[plugins.triage]", fmt.Sprintf("command = [%q]", triage), `policy = "triage"`)
	})

	t.Run("picks, defers and refuses", func(t *testing.T) {
		n := serveWith(t, "10s") // which no busy host misses
		received := func() []int {
			return []int{len(n.received(n.worker("smol/0").PID)), len(n.received(n.worker("smol/1").PID))}
		}
		release := n.hold("smol", "X-Batch", "yes") // the built-in policy would now avoid this worker
		for i := range 9 {
			answered(t, fetch(n.endpoint(), "/v1/completions", completion("smol", fmt.Sprint(i)), "X-Batch", "yes"), http.StatusOK)
		}
		expect.Equal(t, "requests at each worker", received(), []int{0, 10})
		answered(t, n.complete("smol", "unmarked"), http.StatusOK)
		answered(t, release(), http.StatusOK)

		refused := n.complete("smol", long)
		answered(t, refused, http.StatusRequestEntityTooLarge)
		expect.Contains(t, refused.body, "prompts here are limited to 1,000 tokens", "plugin_refused")
		expect.Equal(t, "requests at each worker", received(), []int{1, 10})
		n.await("its output is in the log", func() bool { return strings.Contains(n.read("daemon.log"), "refusing") })
		expect.Contains(t, fetch(n.endpoint(), "/metrics", "").body,
			`launcherd_plugin_calls_total{plugin="triage"} 12`, `launcherd_plugin_fallbacks_total{plugin="triage"} 0`)

		pid := n.plugin().PID
		expect.OK(t, n.signal(syscall.SIGTERM))
		expect.Equal(t, "the plugin outlives the daemon", alive(pid), false)
	})

	for reason, signal := range map[string]syscall.Signal{"signal: killed": syscall.SIGKILL, "has been killed": syscall.SIGSTOP} {
		t.Run("loses no request when "+signal.String(), func(t *testing.T) {
			n := serveWith(t, "250ms")
			stop := n.keepBusy("smol")
			defer stop()
			n.await("the plugin is under load", func() bool { return n.plugin().Calls > 20 })
			old := n.plugin()
			expect.OK(t, syscall.Kill(old.PID, signal))
			fresh := n.awaitPlugin(old.Restarts + 1)
			n.await("it refuses again", func() bool { return n.complete("smol", long).status == http.StatusRequestEntityTooLarge })
			expect.Equal(t, "requests lost", stop(), 0)

			expect.Equal(t, "the old process lives", alive(old.PID), false)
			expect.Equal(t, "requests fell back", fresh.Fallbacks > old.Fallbacks, true)
			expect.Contains(t, fresh.Error, reason)
			expect.Contains(t, n.ctl("status"), "PLUGIN", "plugin triage, within the last minute: ")
			expect.Contains(t, n.ctl("events"), `plugin "triage"`, reason)
		})
	}

	t.Run("is started again by apply once it has been rebuilt", func(t *testing.T) {
		t.Parallel()
		n := newNode(t, strings.NewReplacer(`"/path/to/triage"`, `"/bin/sh", "$DIR/triage.sh"`, "50ms", "10s").Replace(pluginPage(t, "toml")))
		n.write("triage.sh", "exec "+triage)
		n.start()
		n.awaitReady()
		old := n.awaitPlugin(0)
		n.ctl("apply")
		expect.Equal(t, "the plugin after an apply that changes nothing", n.plugin(), old)

		n.write("triage.sh", "echo the second build; exec "+triage)
		n.ctl("apply")
		n.awaitPlugin(1)
		expect.Contains(t, n.read("daemon.log"), "the second build")
		answered(t, n.complete("smol", long), http.StatusRequestEntityTooLarge)
		expect.Equal(t, "its failures", len(n.events("plugin-failed")), 0)
	})

	t.Run("is waited for by apply, which says how it has started", func(t *testing.T) {
		t.Parallel()
		n := newNode(t, strings.NewReplacer(`"/path/to/triage"`, `"/bin/sh", "$DIR/triage.sh"`, "50ms", "10s").Replace(pluginPage(t, "toml")))
		n.write("triage.sh", "exec "+triage)
		n.start()
		n.awaitReady()
		n.awaitPlugin(0)

		n.write("triage.sh", "exit 3")
		expect.Contains(t, n.ctl("apply"), "plugin triage has failed", "exit status 3")
		expect.Contains(t, n.run("logs", "triage").stderr, "is a plugin", "journalctl")

		n.write("triage.sh", "exec "+triage)
		n.await("apply finds it mended", func() bool { return strings.Contains(n.ctl("apply"), "plugin triage is ready") })
		answered(t, n.complete("smol", long), http.StatusRequestEntityTooLarge)
	})

	t.Run("dies with a daemon that is killed", func(t *testing.T) {
		n := serveWith(t, "50ms")
		pid := n.plugin().PID
		_ = n.signal(syscall.SIGKILL)
		n.await("the plugin has ended", func() bool { return !alive(pid) })
		n.start() // to adopt the workers, and stop them at the end
		n.awaitPlugin(0)
		n.awaitReady()
	})
}

// keepBusy has eight clients ask a model until stop, which returns how many requests failed.
func (n *node) keepBusy(model string) (stop func() int64) {
	var (
		clients sync.WaitGroup
		stopped atomic.Bool
		lost    atomic.Int64
	)
	endpoint := n.endpoint()
	for range 8 {
		clients.Go(func() {
			for !stopped.Load() {
				if r := fetch(endpoint, "/v1/completions", completion(model, "hello")); r.err != nil || r.status != http.StatusOK {
					n.t.Logf("lost a request: %d %s %v", r.status, r.body, r.err)
					lost.Add(1)
				}
			}
		})
	}
	return func() int64 {
		stopped.Store(true)
		clients.Wait()
		return lost.Load()
	}
}
