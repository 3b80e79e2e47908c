package e2e

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

func TestA2StoppingDuringWarmUpLeavesNoOrphans(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\nenv.ENGINESIM_FAULTS = 'children;ignore-sigterm;wait-for:$DIR/never'")
	n.start()
	n.awaitWorker("m/0", saying("loading weights"))
	expect.Equal(t, "processes", len(n.processes()), 3)
	expect.Equal(t, "what stop says", n.ctl("stop", "m"), "m is stopped\n")
	expect.Equal(t, "processes left", n.processes(), nil)
}

func TestA6AStartThatCannotSucceedIsExplainedAndDoesNotLoop(t *testing.T) {
	t.Parallel()
	for fault, mend := range map[string]string{
		"cuda-oom":                 "`tensor_parallel`",
		"tp-heads":                 "`tensor_parallel`",
		"kv-cache-too-small":       "--max-model-len 256",
		"model-not-found":          "`model`",
		"max-model-len-over-model": "--max-model-len",
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, "[models.m]\nmodel = 'org/m'\nenv.ENGINESIM_FAULTS = 'fail:"+fault+"'")
			n.start()
			w := n.awaitWorker("m/0", in(fleet.Failed))
			expect.Contains(t, w.Error, mend)
			if !w.RetryAt.IsZero() || w.ErrorLine == "" {
				t.Errorf("want the engine's line and no retry, got %+v", w)
			}
			expect.Contains(t, n.ctl("status"), w.ErrorLine, "will not be tried again")
			r := n.complete("m", "hello")
			answered(t, r, http.StatusServiceUnavailable)
			expect.Contains(t, r.body, "failed to start")
			expect.Lacks(t, r.body, w.ErrorLine)
		})
	}
}

func TestA7EveryAttemptKeepsItsOwnLog(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\nenv.ENGINESIM_SCRIPT = '$DIR/script'")
	words := []string{"alpha", "bravo", "charlie"}
	n.write("script", "say:alpha;exit:1\nsay:bravo;exit:1\nsay:charlie;exit:1\n\n")
	n.start()
	n.awaitWorker("m/0", readyAt(4))
	for i, word := range words {
		log := n.ctl("logs", "m/0", "--attempt", strconv.Itoa(i+1))
		expect.Contains(t, log, word)
		expect.Lacks(t, log, words[(i+1)%3])
	}
	for i, delay := range []string{"1s", "2s", "4s"} {
		expect.Contains(t, n.events("failed")[i].Message, "next try in "+delay)
	}
}

func TestB3ASlowStartThatMakesProgressIsWaitedFor(t *testing.T) {
	t.Parallel()
	n := newNode(t, `
		[models.m]
		model = "org/m"
		stall_timeout = "3s"
		env = { ENGINESIM_FAULTS = "progress-bar", ENGINESIM_LOAD_TIME = "9s" }`)
	n.start()
	expect.Contains(t, n.awaitWorker("m/0", saying("%")).Detail, "loading weights")
	n.awaitWorker("m/0", readyAt(1))
}

func TestB4AStartThatHangsIsStoppedWithItsStepAndLastLine(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\nstall_timeout = '3s'\nenv.ENGINESIM_FAULTS = 'say:NCCL INFO Init START;hang'")
	n.start()
	w := n.awaitWorker("m/0", func(w api.Worker) bool { return w.FailedStarts > 0 })
	expect.Contains(t, w.Error, "no progress", "while reading the configuration", "`stall_timeout`")
	expect.Contains(t, w.ErrorLine, "NCCL INFO Init START")
	expect.Equal(t, "the engine lives", alive(n.engines()[0].PID), false)
}

func TestB5AWaitingCommandFailsAsSoonAsTheEngineDoes(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\nstall_timeout = '30m'\nenv.ENGINESIM_SCRIPT = '$DIR/script'")
	n.write("script", "\nsay:ValueError: no such tokenizer;exit:1\n")
	n.start()
	n.awaitReady()
	o := n.run("restart", "m")
	expect.Equal(t, "exit status", o.code, 1)
	expect.Contains(t, o.stderr, "m/0 failed to start", "no such tokenizer", "launcherctl logs m/0 --attempt 2")
}

func TestB7AStrayErrorLineDoesNotFailAStart(t *testing.T) {
	t.Parallel()
	n := serve(t, "[models.m]\nmodel = 'org/m'\nenv.ENGINESIM_FAULTS = 'stray-error'")
	expect.Contains(t, n.ctl("logs"), "ERROR", "Traceback")
	expect.Equal(t, "attempt", n.worker("m/0").Attempt, 1)
}

func TestAMissingEngineIsExplained(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[runtimes.gone]\ncommand = '/nowhere/vllm'\n[models.m]\nmodel = 'org/m'\nruntime = 'gone'")
	n.start()
	w := n.awaitWorker("m/0", in(fleet.Failed))
	expect.Contains(t, w.Error, "/nowhere/vllm", "`command`")
	expect.Equal(t, "it is given up on", w.RetryAt.IsZero(), true)
}

func TestC6OneReplicaFillsTheCachesBeforeTheRestBegin(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\nreplicas = 4\nenv.ENGINESIM_FAULTS = 'wait-for:$DIR/compiled'")
	n.start()
	n.awaitWorker("m/0", saying("loading weights"))
	expect.Contains(t, n.worker("m/3").Detail, "waiting for m/0")
	n.write("compiled", "")
	n.awaitReady()
	n.ctl("restart", "m/2")

	engines := n.engines()
	for _, e := range engines[1:] {
		if e.Started.Before(engines[0].Ready) {
			t.Error("a replica began before the first was ready")
		}
		expect.Equal(t, "the folder that caches are under", e.Env["HOME"]+e.Env["VLLM_CACHE_ROOT"], n.dir)
	}
}

func TestRestartReplacesWorkersOneAtATimeAndCutsNoRequest(t *testing.T) {
	t.Parallel()
	n := serve(t, "[models.m]\nmodel = 'org/m'\nreplicas = 2")
	first, second := n.hold("m"), n.hold("m")
	restarted := make(chan outcome)
	go func() { restarted <- n.run("restart") }()

	n.awaitWorker("m/0", in(fleet.Draining))
	expect.Equal(t, "the other worker", n.worker("m/1").State, fleet.Ready)
	answered(t, n.complete("m", "hello"), http.StatusOK)
	answered(t, first(), http.StatusOK)
	answered(t, second(), http.StatusOK)
	expect.Equal(t, "what restart says", (<-restarted).stdout, "m is ready\n")

	readied, drained := n.events("ready")[2], n.events("draining")[1]
	if readied.Worker != "m/0" || drained.Seq < readied.Seq {
		t.Errorf("%s came before %s", drained.Message, readied.Message)
	}
	expect.Equal(t, "crashes", len(n.events("crashed")), 0)
}

func TestARestartThatFailsLeavesTheOtherWorkersServing(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\nreplicas = 2\nenv.ENGINESIM_SCRIPT = '$DIR/script'")
	n.write("script", "\n\nfail:model-not-found\n")
	n.start()
	n.awaitReady()
	expect.Equal(t, "exit status", n.run("restart").code, 1)
	expect.Equal(t, "the model", n.model("m").State, "degraded")
	answered(t, n.complete("m", "hello"), http.StatusOK)

	n.write("script", "\n")
	n.ctl("start")
	if slices.ContainsFunc(n.model("m").Workers, func(w api.Worker) bool { return w.Error != "" }) {
		t.Error("a ready worker still shows its failure")
	}
}

func TestAStoppedModelStaysStoppedUntilItIsStarted(t *testing.T) {
	t.Parallel()
	n := serve(t, "[models.m]\nmodel = 'org/m'\naliases = ['chat']")
	n.ctl("stop", "chat")
	n.restartDaemon()
	expect.Equal(t, "state", n.model("m").State, "stopped")
	r := n.complete("m", "hello")
	answered(t, r, http.StatusServiceUnavailable)
	expect.Contains(t, r.body, "stopped")
	expect.Equal(t, "its log is still there", strings.Contains(n.ctl("logs", "m"), "Application startup complete"), true)
	n.ctl("start", "m")
	answered(t, n.complete("m", "hello"), http.StatusOK)
}
