//go:build real

package e2e

import (
	"fmt"
	"math"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/api"
	"launcherd/internal/batch"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

const twoMockers = "replicas = 2\nargs = '--max-num-seqs 8 --block-size 16 --max-model-len %d'\n"

// The subtests share a deployment, and each leaves it ready.
func TestDynamoMockerAggregated(t *testing.T) {
	t.Parallel()
	settings := fmt.Sprintf(twoMockers, 2048) + "routing.policy = 'least-loaded'\n"
	d := mocked(t, "", settings)

	d.pretend("vllm", "0.33.0")
	const unfit = "Dynamo 1.6.1 is built for vLLM 0.31.0, and it has 0.33.0"
	expect.Contains(t, d.run("check").stderr, unfit)
	d.up()
	expect.Contains(t, d.run("start").stderr, unfit)
	for _, worker := range []string{"m/0", "m/1", "m:frontend/0"} {
		d.awaitWorker(worker, in(fleet.Failed))
		expect.Contains(t, d.run("logs", worker).stderr, "has never run")
	}
	d.pretend("vllm", "0.31.0")
	d.ctl("start")
	d.awaitReady()

	for _, step := range []struct {
		name string
		run  func(*testing.T, deployment, string)
	}{
		{"RepliesAndErrorsAreOurs", repliesAreOurs},
		{"EveryPartIsListedForPrometheus", partsAreDiscovered},
		{"TheCuratorOverloadRunCompletesWhole", curatorRunIsWhole},
		{"AKilledWorkerOrFrontendLosesNoRequest", killsLoseNothing},
		{"ANewDaemonAdoptsEverything", everythingIsAdopted},
		{"ALongerContextIsRolledOutUnderLoad", changeIsRolledOut},
		{"AFrozenWorkerOrFrontendIsReplacedAlone", hangsAreFound},
	} {
		t.Run(step.name, func(sub *testing.T) {
			d.t, d.net.t = sub, sub
			defer func() { d.t, d.net.t = t, t }()
			step.run(sub, d, settings)
		})
	}

	d.ctl("stop")
	expect.Equal(t, "processes", len(d.processes()), 0)
	answered(t, d.complete("m", "Hi"), http.StatusServiceUnavailable)
}

func repliesAreOurs(t *testing.T, d deployment, _ string) {
	const hello = `{"messages":[{"role":"user","content":"Hi"}],"max_tokens":4,"priority":1%s}`
	ask := func(path, more string) reply { return fetch(d.endpoint(), path, fmt.Sprintf(hello, more)) }
	answered(t, ask("/v1/chat/completions", ""), http.StatusOK)
	answered(t, ask("/v1/messages", ""), http.StatusOK)
	expect.Contains(t, ask("/v1/chat/completions", `,"stream":true`).body, "chat.completion.chunk", "data: [DONE]")

	bad := ask("/v1/chat/completions", `,"temperature":9`)
	answered(t, bad, http.StatusBadRequest)
	expect.Contains(t, gjson.Get(bad.body, "error.message").Str, "Temperature must be between 0 and 2")
	for _, path := range []string{"/tokenize", "/v1/embeddings"} {
		missing := fetch(d.endpoint(), path, `{"input":"Hi"}`)
		answered(t, missing, http.StatusNotFound)
		expect.Contains(t, gjson.Get(missing.body, "error.message").Str, path)
	}

	for _, worker := range []string{"m/0", "m/1"} {
		var id uint64
		_, err := fmt.Sscan(d.instance(worker), &id)
		expect.OK(t, err)
		expect.Contains(t, d.page(worker), "vllm:num_requests_waiting", fmt.Sprintf(`worker_id="%x"`, id))
	}
	expect.Contains(t, d.page("m:frontend/0"), "dynamo_frontend_requests_total")
	expect.Contains(t, d.run("logs", "m:frontend/0").stderr, "m:frontend/0, attempt")
}

func curatorRunIsWhole(t *testing.T, d deployment, settings string) {
	const answers = `dynamo_frontend_requests_total{endpoint="completions"`
	count := func() (n float64) {
		for line := range strings.Lines(d.page("m:frontend/0")) {
			if strings.HasPrefix(line, answers) && strings.Contains(line, `status="success"`) {
				n += decode[float64](t, line[strings.LastIndexByte(line, ' '):])
			}
		}
		return n
	}
	d.apply(settings + "queue.max_requests = 0\nadmission.max_waiting_requests = 4")
	d.await("the window has a signal", func() bool { return d.model("m").Signal == fleet.SignalFresh })
	before := count()
	refusals := flood(t, d.endpoint(), 2048, 64, row)
	d.await("the frontend has answered each row once", func() bool { return count() == before+2048 })
	m := d.model("m")
	if t.Logf("%d refusals, and a window that ended at %d", refusals, m.Window); refusals == 0 || m.Window < 16 {
		t.Error("want refusals, and a window that keeps the 16 slots full")
	}
	d.apply(settings + "admission.max_waiting_requests = 2")

	// With long replies the engines are the limit on any machine. A window that saw no queue would sit at its ceiling of 64.
	var (
		rows    atomic.Int64
		clients sync.WaitGroup
	)
	defer clients.Wait()
	defer rows.Store(math.MinInt64)
	endpoint := d.endpoint()
	for range 64 {
		clients.Go(func() {
			for rows.Add(1) > 0 {
				expect.Equal(t, "the status", fetch(endpoint, "/v1/completions", prompted("long", 200)).status, http.StatusOK)
			}
		})
	}
	d.await("the window holds the excess", func() bool { return rows.Load() > 160 && d.model("m").Window < 48 })
}

// replaced sends a signal to a worker under load, and waits for the next attempt.
func (d deployment) replaced(t *testing.T, id string, s syscall.Signal) {
	t.Helper()
	others := d.pids()
	underLoad(t, func() {
		victim := d.worker(id)
		expect.OK(t, syscall.Kill(victim.PID, s))
		d.awaitWorker(id, func(w api.Worker) bool { return w.State == fleet.Ready && w.Attempt > victim.Attempt })
		d.awaitReady()
	}, d)
	now := d.pids()
	delete(others, id)
	delete(now, id)
	expect.Equal(t, "the other processes", now, others)
}

func (d deployment) pids() map[string]int {
	pids := map[string]int{}
	for _, w := range d.model("m").Workers {
		pids[w.ID] = w.PID
	}
	return pids
}

func killsLoseNothing(t *testing.T, d deployment, _ string) {
	d.replaced(t, "m/1", syscall.SIGKILL)
	d.replaced(t, "m:frontend/0", syscall.SIGKILL)
	crashes := d.events("crashed")
	expect.Equal(t, "crashes", len(crashes), 2)
	expect.Contains(t, crashes[len(crashes)-1].Message, "Dynamo's frontend was killed")
}

func everythingIsAdopted(t *testing.T, d deployment, _ string) {
	pids, instance := d.pids(), d.instance("m/0")
	_ = d.signal(syscall.SIGKILL)
	d.up()
	d.awaitReady()
	expect.Equal(t, "the processes", d.pids(), pids)
	expect.Equal(t, "the instance", d.instance("m/0"), instance)
}

// Within one namespace, Dynamo would send nothing to a worker whose context differs from the others'.
func changeIsRolledOut(t *testing.T, d deployment, settings string) {
	before, crashes := d.pids(), len(d.events("crashed"))
	underLoad(t, func() { d.apply(strings.Replace(settings, "2048", "4096", 1)) }, d)
	for id, pid := range d.pids() {
		expect.Equal(t, id+" is the same process", pid == before[id], id == "m:frontend/0")
	}
	expect.Equal(t, "crashes", len(d.events("crashed")), crashes)
	answered(t, fetch(d.endpoint(), "/v1/completions", prompted(strings.Repeat(" word", 3000), 2)), http.StatusOK)
}

func hangsAreFound(t *testing.T, d deployment, _ string) {
	d.write("conf.d/test.toml", d.read("conf.d/test.toml")+"stall_timeout = '10s'")
	d.ctl("apply")
	d.replaced(t, "m/0", syscall.SIGSTOP)
	d.replaced(t, "m:frontend/0", syscall.SIGSTOP)
	expect.Equal(t, "hangs", len(d.events("hung")), 2)
}

func TestDynamoMockerRoutesByCache(t *testing.T) {
	t.Parallel()
	settings := fmt.Sprintf(twoMockers, 2048)
	d := mocked(t, "", settings)
	d.up()
	d.awaitReady()

	// Each of five documents is asked about four times in a row, while the other worker is as idle.
	moves := func(salt string) (moves int) {
		for document := range 5 {
			var last string
			for question := range 4 {
				r := fetch(d.endpoint(), "/v1/completions", prompted(strings.Repeat(fmt.Sprint(salt, " document ", document, ". "), 100)+fmt.Sprint(question), 25))
				if answered(t, r, http.StatusOK); question > 0 && servedBy(r) != last {
					moves++
				}
				last = servedBy(r)
			}
		}
		t.Logf("%s: %d of 15 questions went to another worker than the one before", salt, moves)
		return moves
	}
	withEvents := moves("events")
	workers := d.pids()
	underLoad(t, func() { d.apply(settings + "routing.policy = 'round-robin'") }, d)
	expect.Equal(t, "a worker after a change of policy", d.worker("m/0").PID, workers["m/0"])
	inTurn := moves("round-robin")
	d.apply(settings + "routing.kv_events = false")
	if guessed := moves("guesses"); withEvents > 3 || guessed > 3 || inTurn < 12 {
		t.Error("want the router to keep nearly every question with its document, and round-robin hardly any")
	}

	plugin := d.path("sticky")
	d.net.run("go", "build", "-o", plugin, "../plugins/examples/sticky")
	d.apply(settings + fmt.Sprintf("routing = { kv_events = false, policy = 'sticky' }\n[plugins.sticky]\ncommand = [%q]\ndeadline = '10s'", plugin))
	d.await("the plugin runs", func() bool { return d.status().Plugins[0].State == "ready" })
	instances, used := map[string]string{"m/0": d.instance("m/0"), "m/1": d.instance("m/1")}, map[string]bool{}
	for session := range 16 { // with one prompt, which Dynamo would keep on one worker
		r := fetch(d.endpoint(), "/v1/completions", prompted(strings.Repeat("The same. ", 100), 2), "X-Session-Id", fmt.Sprint(session))
		answered(t, r, http.StatusOK)
		expect.Equal(t, "who served it", servedBy(r), instances[r.header.Get("X-Launcherd-Worker")])
		used[servedBy(r)] = true
	}
	expect.Equal(t, "workers used", len(used), 2)
}

func TestDynamoMockerWithPrefillAndDecodeApart(t *testing.T) {
	t.Parallel()
	settings := fmt.Sprintf(twoMockers, 2048)
	d := mocked(t, "", settings+"prefill.args = '--no-such-flag'")
	d.up()
	d.awaitWorker("m/1", saying("waiting for a prefill worker"))
	d.awaitWorker("m:prefill/0", in(fleet.Failed))
	answered(t, fetch(d.endpoint(), "/ready", ""), http.StatusServiceUnavailable)
	answered(t, d.complete("m", "Hi"), http.StatusServiceUnavailable)
	expect.Contains(t, fmt.Sprint(batch.Down(d.model("m"))), "m does not start", "--no-such-flag")

	d.apply(settings + "prefill.replicas = 1")
	r := fetch(d.endpoint(), "/v1/completions", row(1))
	answered(t, r, http.StatusOK)
	if prefill := gjson.Get(r.body, "nvext.worker_id.prefill_worker_id").Raw; len(map[string]bool{"": true, prefill: true, d.instance("m/0"): true, d.instance("m/1"): true}) != 4 {
		t.Errorf("want three workers, and the prompt read by the one that decodes nothing: %s", r.body)
	}
	expect.Equal(t, "refusals", flood(t, d.endpoint(), 256, 64, row), 0)
	d.replaced(t, "m:prefill/0", syscall.SIGKILL)

	before := d.worker("m:prefill/0").Attempt
	underLoad(t, func() { d.ctl("restart", "m:prefill/0") }, d)
	expect.Equal(t, "the attempt", d.worker("m:prefill/0").Attempt, before+1)

	// Both roles unload when idle, and one request loads both.
	d.set(settings + "prefill.replicas = 1\nload = 'on-demand'\nidle_timeout = '2s'")
	d.ctl("apply")
	d.await("only the frontend is left", func() bool { m := d.model("m"); return m.State == "unloaded" && len(m.Workers) == 1 })
	answered(t, d.complete("m", "Hi"), http.StatusOK)
}

func TestDynamoMockerServesAJob(t *testing.T) {
	t.Parallel()
	d := mocked(t, "", "")
	run := d.command("run", "m", "--", "sh", "-c", `curl -sSf "$OPENAI_BASE_URL/completions" -H "Authorization: Bearer $OPENAI_API_KEY" --json '{"prompt":"Hi","max_tokens":3}'`)
	argv := d.net.enter(run.Args...)
	job := exec.Command(argv[0], argv[1:]...)
	job.Env = run.Env
	o := execute(t, job)
	expect.Contains(t, o.stderr, "other users of this node can reach")
	expect.Equal(t, "tokens", gjson.Get(o.stdout, "usage.completion_tokens").Int(), 3)
}
