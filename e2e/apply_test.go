package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/nvmlprobe/nvmltest"
)

// modelWith returns the table of a model with some more lines.
func modelWith(name string, lines ...string) string {
	return fmt.Sprintf("[models.%s]\nmodel = 'org/%[1]s'\n%s\n", name, strings.Join(lines, "\n"))
}

func seed(n int) string        { return fmt.Sprintf("args = '--seed %d'", n) }
func faulty(how string) string { return fmt.Sprintf("env.ENGINESIM_FAULTS = %q", how) }

func (n *node) apply(settings string) string {
	n.t.Helper()
	n.configure(settings)
	return n.ctl("apply")
}

// inBackground runs launcherctl until its outcome is asked for.
func (n *node) inBackground(args ...string) func() outcome {
	done := make(chan outcome, 1)
	go func() { done <- n.run(args...) }()
	return func() outcome { return <-done }
}

func (n *node) seeds(model string) (seeds []string) {
	n.t.Helper()
	for _, w := range n.model(model).Workers {
		seeds = append(seeds, flagValue(n.engine(w.ID).Args, "--seed"))
	}
	return seeds
}

func (n *node) runningEngines() (count int) {
	for _, engine := range n.engines() {
		if alive(engine.PID) {
			count++
		}
	}
	return count
}

func TestD1OnlyWhatHasChangedRestarts(t *testing.T) {
	t.Parallel()
	n := serveOn(t, nvmltest.Node{GPUs: 2}, modelWith("a")+modelWith("b", seed(1)))
	a, releaseA, releaseB := n.identities("a"), n.hold("a"), n.hold("b")

	n.configure(modelWith("a") + modelWith("b", seed(2)))
	expect.Contains(t, n.ctl("plan"), "a/0 is running", "b/0 would be replaced", "Outage: b would have no worker")
	applied := n.inBackground("apply")
	n.awaitWorker("b/0", in(fleet.Draining))
	waiter := make(chan reply, 1)
	go func() { waiter <- n.complete("b", "hello") }()
	n.await("a request waits for the lone replica", func() bool { return n.model("b").Queued == 1 })
	answered(t, releaseB(), http.StatusOK)
	answered(t, <-waiter, http.StatusOK)
	expect.Contains(t, applied().stdout, "is applied", "b is ready")
	answered(t, releaseA(), http.StatusOK)
	expect.Equal(t, "b's seeds", n.seeds("b"), []string{"2"})

	b := n.identities("b")
	expect.Contains(t, n.apply("# a comment\n"+modelWith("b", seed(2))+modelWith("a")), "a is ready")
	expect.Equal(t, "workers", slices.Concat(n.identities("a"), n.identities("b")), slices.Concat(a, b))
}

func TestARollingChangeLosesNoStream(t *testing.T) {
	t.Parallel()
	for gpus, method := range map[int]string{2: "finishes its requests and stops first", 3: "Those GPUs are spare"} {
		t.Run(fmt.Sprint(gpus, " GPUs"), func(t *testing.T) {
			t.Parallel()
			n := serveOn(t, nvmltest.Node{GPUs: gpus}, modelWith("m", "replicas = 2", seed(1)))
			more, stop := n.streamThroughout("m")
			more()
			n.configure(modelWith("m", "replicas = 2", seed(2)))
			plan := n.ctl("plan")
			expect.Contains(t, plan, "m/0 would be replaced", "m/1 would be replaced", method)
			expect.Lacks(t, plan, "Outage")
			n.ctl("apply")
			expect.Equal(t, "seeds", n.seeds("m"), []string{"2", "2"})
			n.ctl("rollback")
			expect.Equal(t, "seeds after the rollback", n.seeds("m"), []string{"1", "1"})
			more()
			stop()

			fewest, ready := 2, 0
			entries, err := n.client().Events(t.Context(), 0)
			expect.OK(t, err)
			for _, e := range entries {
				switch e.Kind {
				case "ready":
					ready++
				case "draining":
					ready--
					fewest = min(fewest, ready)
				}
			}
			expect.Equal(t, "the fewest workers that served", fewest, gpus-1)
		})
	}
}

func TestAChangeThatCannotProveItselfIsUndone(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		gpus       int
		fault, why string
	}{
		"a failed start on a full node": {1, "fail:kv-cache-too-small", "KV cache"},
		"a failed inference on a spare": {2, "fail-inference", "m/0 failed to start"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := serveOn(t, nvmltest.Node{GPUs: c.gpus}, modelWith("m", seed(1)))
			pid := n.worker("m/0").PID
			more, stop := n.streamThroughout("m")
			n.configure(modelWith("m", "aliases = 'new'", seed(2), faulty(c.fault)))
			o := n.run("apply")
			expect.Equal(t, "exit status", o.code, 1)
			expect.Contains(t, o.stderr, c.why, "has been undone, and the last good configuration serves")
			more()
			stop()
			expect.Equal(t, "seeds", n.seeds("m"), []string{"1"})
			expect.Equal(t, "the old worker was never touched", n.worker("m/0").PID == pid, c.gpus == 2)
			answered(t, n.complete("new", "hello"), http.StatusNotFound)

			n.restartDaemon()
			n.awaitReady()
			expect.Equal(t, "seeds after a restart", n.seeds("m"), []string{"1"})
			expect.Contains(t, n.ctl("status"), "not in force", c.why)
			n.apply(modelWith("m", seed(2)))
			expect.Equal(t, "the notice", n.status().Configuration.Notice, "")
		})
	}
}

func TestTheLogOfANewModelOutlastsItsUndoing(t *testing.T) {
	t.Parallel()
	n := serve(t, "")
	n.configure(modelWith("m", faulty("fail:model-not-found")))
	expect.Contains(t, n.run("apply").stderr, "engine: ", "`launcherctl logs m/0 --attempt 1`")
	expect.Equal(t, "models", len(n.status().Models), 0)
	expect.Contains(t, n.ctl("logs", "m/0", "--attempt", "1"), "Traceback")
	expect.Equal(t, "exit status for a model that never was", n.run("logs", "other").code, 2)
}

func TestD7WhatCanBeSeenToFailIsRefusedBeforeAnythingDrains(t *testing.T) {
	t.Parallel()
	n := serveOn(t, nvmltest.Node{GPUs: 2}, modelWith("m", "devices = [0]"))
	n.fakeGPUs(nvmltest.Node{GPUs: 2, Cards: map[int]nvmltest.Card{1: {UsedMiB: 80000, PID: 7, Process: "training"}}})
	before := n.identities("m")
	for settings, c := range map[string]struct {
		code int
		why  string
	}{
		modelWith("m", "replcas = 2", "max_body = '1MiB'"): {2, "test.toml:3: "},
		modelWith("m", "args = '--no-such-flag'"):          {1, "--no-such-flag"},
		modelWith("m", "replicas = 3"):                     {1, "cannot place"},
		modelWith("m", "tensor_parallel = 2"):              {1, "m serves now, and would have no worker"},
		"metrics.host = '127.0.0.2'\n" + modelWith("m"):    {1, "launcherctl reload"},
		"gateway.tls_cert = 'no'\ngateway.tls_key = 'no'":  {2, "tls_cert"},
	} {
		n.configure(settings)
		o := n.run("apply")
		expect.Equal(t, "exit status for "+settings, o.code, c.code)
		expect.Contains(t, o.stderr, c.why)
	}
	expect.Equal(t, "workers", n.identities("m"), before)
	expect.Equal(t, "drains", len(n.events("draining")), 0)
	expect.Contains(t, n.run("rollback").stderr, "no earlier configuration")
}

func TestD2OfManyQuickChangesTheLastWins(t *testing.T) {
	t.Parallel()
	slow := faulty("wait-for:$DIR/loaded")
	n := newNode(t, modelWith("m", slow))
	n.start()
	var applies sync.WaitGroup
	for i := range 5 {
		n.configure(modelWith("m", slow, seed(i), fmt.Sprintf("replicas = %d", 6-i)))
		applies.Go(func() { expect.Equal(t, "exit status", n.run("apply").code, 0) })
		n.await("the change is in force", func() bool { return len(n.model("m").Workers) == 6-i })
	}
	n.write("loaded", "")
	applies.Wait()
	expect.Equal(t, "seeds", n.seeds("m"), []string{"4", "4"})
	expect.Equal(t, "engines", n.runningEngines(), 2)
}

func TestARollbackCallsOffTheChangeThatIsUnderWay(t *testing.T) {
	t.Parallel()
	n := serveOn(t, nvmltest.Node{GPUs: 2}, modelWith("m"))
	before := n.identities("m")
	n.configure(modelWith("m", faulty("wait-for:$DIR/never")))
	applied := n.inBackground("apply")
	n.await("a successor starts", func() bool { return len(n.model("m").Workers) == 2 })
	expect.Equal(t, "the model's state meanwhile", n.model("m").State, "ready")
	n.ctl("rollback")
	expect.Equal(t, "the exit status of the apply", applied().code, 1)
	expect.Equal(t, "workers", n.identities("m"), before)
}

func TestARollbackAfterAChangeThatCameToNothingKeepsTheGoodOne(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*node){
		"refused": func(n *node) {
			n.configure("nonsense = 1")
			expect.Equal(n.t, "the exit status of the apply", n.run("apply").code, 2)
		},
		"undone, before a restart": func(n *node) {
			n.configure(modelWith("m", faulty("fail:tp-heads")))
			expect.Contains(n.t, n.run("apply").stderr, "has been undone")
			n.restartDaemon()
		},
		"called off": func(n *node) {
			n.configure(modelWith("m", faulty("wait-for:$DIR/never")))
			applied := n.inBackground("apply")
			n.await("the change is under way", func() bool { return n.status().Configuration.Changing })
			n.ctl("rollback")
			applied()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := serve(t, modelWith("m"))
			n.apply(modelWith("m", "aliases = 'good'"))
			fail(n)
			o := n.run("rollback")
			expect.Equal(t, "exit status", o.code, 1)
			expect.Contains(t, o.stderr, "never took effect", "--force")
			expect.Equal(t, "aliases", n.model("m").Aliases, []string{"good"})

			n.ctl("rollback", "--force")
			expect.Equal(t, "aliases once it is forced", n.model("m").Aliases, nil)
			n.ctl("rollback")
			expect.Equal(t, "aliases once that is taken back", n.model("m").Aliases, []string{"good"})
		})
	}
}

func TestAChangeOutlivesACrashOfTheDaemon(t *testing.T) {
	t.Parallel()
	n := serveOn(t, nvmltest.Node{GPUs: 2}, modelWith("m"))
	before := n.identities("m")
	n.configure(modelWith("m", faulty("wait-for:$DIR/loaded;fail-inference")))
	expect.OK(t, n.daemon.Process.Signal(syscall.SIGHUP))
	n.await("a successor starts", func() bool { return n.runningEngines() == 2 })
	_ = n.signal(syscall.SIGKILL)
	n.start()
	answered(t, n.complete("m", "hello"), http.StatusOK)
	n.write("loaded", "")
	n.await("the change has been undone", func() bool { c := n.status().Configuration; return c.Notice != "" && !c.Changing })
	expect.Equal(t, "workers", n.identities("m"), before)
}

func TestQueuesStagesRoutingAndKeysChangeWithNoRestart(t *testing.T) {
	t.Parallel()
	n := serve(t, modelWith("m")+modelWith("gone"))
	before, release := n.identities("m"), n.hold("m")
	n.write("secret", "a-long-secret")
	n.apply(modelWith("m", "aliases = 'chat'", "stages.cold.temperature = 0", "routing.policy = 'p'", "admission.concurrency = 7") +
		"[keys.k]\nfile = '../secret'\n[plugins.p]\ncommand = 'false'")
	answered(t, release(), http.StatusOK)
	ask := func(model string) reply {
		return fetch(n.endpoint(), "/v1/completions", completion(model, "hello"), "Authorization", "Bearer a-long-secret")
	}
	answered(t, n.complete("m", "hello"), http.StatusUnauthorized)
	answered(t, ask("chat:cold"), http.StatusOK)
	answered(t, ask("gone"), http.StatusNotFound)
	expect.Equal(t, "the window", n.model("m").Window, 7)
	expect.Equal(t, "requests that fell back from the plugin", n.plugin().Fallbacks, 1)

	n.ctl("rollback")
	answered(t, ask("gone"), http.StatusOK)
	answered(t, n.complete("m", "hello"), http.StatusUnauthorized)
	expect.Equal(t, "plugins", len(n.status().Plugins), 0)
	expect.Equal(t, "workers", n.identities("m"), before)
}

func TestOnBrokenFilesTheLastGoodConfigurationServesWithTheLastKeys(t *testing.T) {
	t.Parallel()
	n := newNode(t, modelWith("m", "env_file = '../secrets'"))
	n.write("secrets", "HF_TOKEN=the-old-token")
	withdrawn := strings.TrimSpace(n.ctl("key", "add", "old"))
	n.start()
	n.awaitReady()
	kept := strings.TrimSpace(n.ctl("key", "add", "new"))
	n.ctl("key", "remove", "old")
	expect.Equal(t, "the stored file's mode", modeOf(t, n.path("state/configuration.json")), 0o600)
	expect.Lacks(t, n.read("state/configuration.json"), kept)

	n.configure("[models.m\n")
	n.write("secrets", "")
	n.restartDaemon()
	n.awaitReady()
	expect.Contains(t, n.ctl("status"), "the last good configuration serves", "test.toml:")
	expect.Equal(t, "the engine's token", n.engine("m/0").Env["HF_TOKEN"], "the-old-token")
	for key, status := range map[string]int{kept: http.StatusOK, withdrawn: http.StatusUnauthorized} {
		answered(t, fetch(n.endpoint(), "/v1/completions", completion("m", "hello"), "X-Api-Key", key), status)
	}
}

func TestAnApplyThatChangesNothingRetriesWhatHasFailed(t *testing.T) {
	t.Parallel()
	n := newNode(t, modelWith("m", "env.ENGINESIM_SCRIPT = '$DIR/script'"))
	n.write("script", "fail:model-not-found\n")
	n.start()
	n.awaitWorker("m/0", func(w api.Worker) bool { return w.State == fleet.Failed })
	expect.Equal(t, "exit status", n.run("apply").code, 1)
	n.write("script", "\n")
	expect.Contains(t, n.ctl("apply"), "m is ready")
}
