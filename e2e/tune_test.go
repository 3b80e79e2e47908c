package e2e

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/nvmlprobe/nvmltest"
	"launcherd/internal/tune/sweep"
)

const sweptModel = `
	[models.m]
	model = "org/m"
	args = "--max-num-seqs 3"
	env = { ENGINESIM_PROFILE = "small", ENGINESIM_SCRIPT = "$DIR/script" }
`

func sweptNode(t *testing.T, more string) *node {
	t.Helper()
	n := newNode(t, sweptModel+more)
	n.write("script", "\n")
	n.start()
	n.awaitReady()
	return n
}

// brief returns the arguments of a sweep or a comparison whose runs are as short as can be.
func (n *node) brief(command string, more ...string) []string {
	args := []string{"tune", command, "m", "--out", n.path("out"), "--warmup=0s", "--trim=0s", "--duration=1ms", "--repeats=1"}
	if command == "sweep" {
		args = append(args, "--curve=none", "--max-num-batched-tokens=none")
	}
	return append(args, more...)
}

// slots returns the --max-num-seqs of each worker, once all serve.
func (n *node) slots() (slots []string) {
	n.t.Helper()
	n.await("every worker serves with the wanted settings", func() bool {
		m := n.model("m")
		return m.State == "ready" && !m.Swept && !slices.ContainsFunc(m.Workers, func(w api.Worker) bool { return w.Replacing || w.State != fleet.Ready })
	})
	for _, w := range n.model("m").Workers {
		slots = append(slots, flagValue(n.engine(w.ID).Args, "--max-num-seqs"))
	}
	return slots
}

// heldSweep starts a sweep whose requests are never answered.
func (n *node) heldSweep() (cmd *exec.Cmd, said *strings.Builder) {
	n.t.Helper()
	n.write("held.jsonl", `{"prompt": "[[sim:hold:$DIR/never]]"}`)
	cmd, said = n.command(n.brief("sweep", "--max-num-seqs=7", "--requests", n.path("held.jsonl"), "--offline")...), new(strings.Builder)
	cmd.Stderr = said
	expect.OK(n.t, cmd.Start())
	n.t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return cmd, said
}

func (n *node) awaitSweepsRequest() {
	n.t.Helper()
	w := n.awaitWorker("m/0", func(w api.Worker) bool { return w.Benched && w.State == fleet.Ready })
	n.await("the sweep sends a request", func() bool { return len(n.received(w.PID)) > 0 })
}

func TestASweepChoosesAppliesAndIsShownByPlan(t *testing.T) {
	t.Parallel()
	n := sweptNode(t, "replicas = 2")
	n.write("requests.jsonl", `{"messages": [{"role": "user", "content": "a private matter"}], "max_tokens": 8}`)
	args := n.brief("sweep", "--max-num-seqs=16", "--requests", n.path("requests.jsonl"), "--json")
	expect.Equal(t, "the choice", decode[sweep.Analysis](t, n.ctl(args...)).Flags, []string{"--max-num-seqs", "16"})
	expect.Equal(t, "the slots after the sweep", n.slots(), []string{"3", "3"})
	expect.Equal(t, "the other worker's attempt", n.worker("m/1").Attempt, 1)
	for name := range strings.FieldsSeq("summary.csv request-results.csv traffic-samples.csv system-metrics.csv run-evidence.csv run-config.json analysis.json report.html runs/001.json") {
		expect.Contains(t, n.read("out/"+name), "\n")
		expect.Lacks(t, n.read("out/"+name), "private matter")
	}

	runs := n.read("out/run-evidence.csv")
	n.ctl(append(args, "--apply")...)
	expect.Equal(t, "the runs after --apply", n.read("out/run-evidence.csv"), runs)
	expect.Equal(t, "the tuned slots", n.slots(), []string{"16", "16"})
	expect.Contains(t, n.ctl("plan"), "m/1 is running", "the tuned flags --max-num-seqs 16", "4 tokens in and 8 out")
	n.restartDaemon()
	expect.Equal(t, "the slots under a new daemon", n.slots(), []string{"16", "16"})

	n.configure(strings.Replace(sweptModel, "seqs 3", "seqs 5", 1))
	expect.Contains(t, n.ctl("plan"), "its tuned flags are not in force")
	n.ctl("apply")
	expect.Equal(t, "the slots after an edit", n.slots(), []string{"5"})
	n.ctl("rollback")
	expect.Equal(t, "the slots after its rollback", n.slots(), []string{"16", "16"})
	n.ctl("tune", "reset", "m")
	expect.Equal(t, "the slots after a reset", n.slots(), []string{"3", "3"})
}

func TestASweepThatIsKilledLeavesTheModelItsOwnSettings(t *testing.T) {
	t.Parallel()
	n := sweptNode(t, "")
	kill := func(cmd *exec.Cmd, when string) {
		t.Helper()
		expect.OK(t, cmd.Process.Kill())
		_ = cmd.Wait()
		expect.Equal(t, "the slots after a kill "+when, n.slots(), []string{"3"})
		answered(t, n.complete("m", "hello"), 200)
	}

	release := n.hold("m")
	expect.Contains(t, n.run(n.brief("sweep", "--max-num-seqs=7")...).stderr, "no second worker", "--offline")
	cmd, _ := n.heldSweep()
	n.awaitWorker("m/0", in(fleet.Draining))
	kill(cmd, "in the drain")
	answered(t, release(), 200)
	expect.Equal(t, "the attempt after a drain that was called off", n.worker("m/0").Attempt, 1)

	n.write("script", "wait-for:$DIR/never\n\n")
	cmd, _ = n.heldSweep()
	n.await("the sweep's engine loads", func() bool { return n.read("script") == "\n" })
	kill(cmd, "in a start")

	cmd, _ = n.heldSweep()
	n.awaitSweepsRequest()
	refusal := n.complete("m", "hello")
	answered(t, refusal, 503)
	expect.Contains(t, refusal.body, "it is being tuned")
	expect.Contains(t, n.ctl("status"), "tuning", "a sweep has it")
	expect.Contains(t, n.run("tune", "reset").stderr, "a sweep of m is under way")
	kill(cmd, "in a run")

	cmd, said := n.heldSweep()
	n.awaitSweepsRequest()
	_ = n.signal(syscall.SIGKILL)
	_ = cmd.Wait()
	expect.Equal(t, "the status of a sweep whose daemon is killed: "+said.String(), cmd.ProcessState.ExitCode(), 1)
	n.start()
	expect.Equal(t, "the slots under the next daemon", n.slots(), []string{"3"})
}

func TestLiveTrafficStaysOffTheWorkerUnderTest(t *testing.T) {
	t.Parallel()
	n := sweptNode(t, "replicas = 2\nrouting.policy = 'round-robin'")
	cmd, said := n.heldSweep()
	n.awaitSweepsRequest()
	for range 4 {
		answered(t, n.complete("m", "hello"), 200)
	}
	expect.Equal(t, "the other worker's requests", len(n.received(n.worker("m/1").PID)), 4)

	n.configure(strings.Replace(sweptModel, "seqs 3", "seqs 5", 1))
	n.ctl("apply")
	_ = cmd.Wait()
	expect.Contains(t, said.String(), "m has been changed or stopped meanwhile")
	expect.Equal(t, "the slots", n.slots(), []string{"5"})
}

func TestNeitherARestartNorFewerReplicasLeaveOnlyASweepsWorker(t *testing.T) {
	t.Parallel()
	n := sweptNode(t, "replicas = 2")
	cmd, said := n.heldSweep()
	n.awaitSweepsRequest()
	for _, target := range []string{"m", "m/0"} {
		expect.Contains(t, n.run("restart", target).stderr, "a sweep of m is under way")
	}

	n.apply(sweptModel)
	answered(t, n.complete("m", "hello"), 200)
	_ = cmd.Wait()
	expect.Contains(t, said.String(), "m has been changed or stopped meanwhile")
	expect.Equal(t, "the slots", n.slots(), []string{"3"})
}

func TestASweepResumesAndOutlivesAValueThatCannotStart(t *testing.T) {
	t.Parallel()
	n := sweptNode(t, "")
	args := n.brief("sweep", "--max-num-seqs=2,4", "--osl-mean=2", "--json")
	n.write("script", "fail:tp-heads\n\nwait-for:$DIR/never\n\n")
	cmd := n.command(args...)
	expect.OK(t, cmd.Start())
	n.await("the third engine loads", func() bool { return n.read("script") == "\n" })
	expect.OK(t, cmd.Process.Signal(os.Interrupt))
	_ = cmd.Wait()
	expect.Contains(t, n.read("out/report.html"), "This is unfinished")
	n.slots()

	expect.Contains(t, n.run(append(args, "--seed=7")...).stderr, `a sweep with another "workload"`)
	resumed := n.run(args...)
	expect.Contains(t, resumed.stderr, "resuming after the runs that", "(2)")
	a := decode[sweep.Analysis](t, resumed.stdout)
	expect.Contains(t, a.Choices[0].Points[0].Failure, "the engine does not start")
	expect.Equal(t, "the choice", a.Flags, []string{"--max-num-seqs", "4"})
}

func TestACordonInMidRunIsNotHeldAgainstTheValue(t *testing.T) {
	t.Parallel()
	n := newNode(t, sweptModel)
	n.write("script", "\n")
	n.fakeGPUs(nvmltest.Node{GPUs: 2})
	n.start()
	n.awaitReady()
	cmd, said := n.heldSweep()
	n.awaitSweepsRequest()
	gpu := n.worker("m/0").Devices[0]
	n.ctl("cordon", strconv.Itoa(gpu))
	n.awaitWorker("m/0", func(w api.Worker) bool {
		return w.Benched && w.State == fleet.Ready && w.Devices[0] != gpu && len(n.received(w.PID)) > 0
	})
	expect.Equal(t, "the slots on the other GPU", flagValue(n.engine("m/0").Args, "--max-num-seqs"), "7")

	n.ctl("cordon", strconv.Itoa(1-gpu))
	_ = cmd.Wait()
	expect.Equal(t, "the runs that did not count in "+said.String(), strings.Count(said.String(), "this run does not count"), 2)
	expect.Contains(t, said.String(), "cannot place")
	expect.Lacks(t, said.String(), "failed")
}

func TestAChoiceThatCannotStartIsTakenBack(t *testing.T) {
	t.Parallel()
	n := sweptNode(t, "replicas = 2")
	earlier := []string{"--max-num-seqs", "5"}
	expect.OK(t, n.client().Tune(t.Context(), "m", &fleet.Tuned{Flags: earlier}))
	n.slots()
	args := n.brief("sweep", "--max-num-seqs=16", "--osl-mean=2")
	n.ctl(args...)
	n.slots()
	other := n.worker("m/1").Attempt

	n.write("script", "fail:tp-heads\n\n")
	applied := n.run(append(args, "--apply")...)
	expect.Equal(t, "the status", applied.code, 1)
	expect.Contains(t, applied.stderr, "attention heads", "the choice has not been kept")
	expect.Lacks(t, applied.stdout, "now has")
	expect.Equal(t, "the slots", n.slots(), []string{"5", "5"})
	expect.Equal(t, "the tuned flags", n.model("m").Tuned.Flags, earlier)
	expect.Equal(t, "the other worker's attempt", n.worker("m/1").Attempt, other)
}

func TestTwoProfilesAreComparedOnTheTrafficServed(t *testing.T) {
	t.Parallel()
	n := sweptNode(t, `speculative = { method = "ngram", num_speculative_tokens = 2 }`)
	args := n.brief("compare", "--b", "--speculative-config off", "--clients=2", "--live")
	expect.Contains(t, n.run(args...).stderr, "too little traffic")
	n.await("enough has been served", func() bool {
		answered(t, fetch(n.endpoint(), "/v1/completions", `{"prompt": "twelve bytes", "max_tokens": 1}`), 200)
		seen, err := n.client().Served(t.Context(), "m")
		return err == nil && seen.Enough() == nil
	})
	expect.Contains(t, n.ctl(args...), "Against A, B changes throughput by", "Identical outputs: 100.0% of")
	expect.Contains(t, n.read("out/report.html"), "3 tokens in and 1 out, as in the traffic served")
	var speculates []bool
	for _, e := range n.engines() {
		speculates = append(speculates, slices.Contains(e.Args, "--speculative-config"))
	}
	expect.Equal(t, "which engines speculated", speculates, []bool{true, true, false, true})
}

func TestASweepRefusesNonsenseByName(t *testing.T) {
	t.Parallel()
	n := newNode(t, sweptModel)
	for args, want := range map[string]string{
		"--max-num-batched-tokens=8,000":  `has "000"`,
		"--curve=none":                    "needs numbers of sequences",
		"--rate=5":                        "give --ttft or --tpot",
		"--vary=tensor-parallel-size=1,2": "cannot be tuned",
		"--vary=max_num_seqs=1,2":         "varied twice",
		"--vary=dtype=half":               "from 2 to 64 values",
		"--isl-mean=NaN":                  "--isl-mean",
		"--live --trace=t":                "one workload",
		"--duration=0s":                   "--duration",
	} {
		o := n.run(append([]string{"tune", "sweep"}, strings.Fields(args)...)...)
		expect.Equal(t, "the status of "+args, o.code, 2)
		expect.Contains(t, o.stderr, want)
	}
}
