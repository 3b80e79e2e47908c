//go:build real && long

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

// The mocker finishes its requests whatever is done to it, and takes other flags. This is the worker that users run.
func TestLongDynamoVLLMTakesOurFlagsAndDrains(t *testing.T) {
	const settings = `args = "` + smolFlags + ` --max-num-seqs 4%s"
		speculative = { method = "ngram", num_speculative_tokens = 3, prompt_lookup_min = 2, prompt_lookup_max = 4 }`
	d := newDeployment(t, fmt.Sprintf(`command = [%q]
		env = { VLLM_TARGET_DEVICE = "cpu", VLLM_CPU_KVCACHE_SPACE = 1, VLLM_CPU_OMP_THREADS_BIND = "nobind", OMP_NUM_THREADS = 1 }`,
		filepath.Join(required(t, "LAUNCHERD_TEST_DYNAMO"), "vllm/bin/python")), fmt.Sprintf(settings, ""))
	d.patience = 15 * time.Minute
	d.up()
	d.ctl("start")
	d.awaitReady()

	r := fetch(d.endpoint(), "/v1/chat/completions", `{"messages":[{"role":"user","content":"`+capitalQuestion+`"}],"max_tokens":12,"temperature":0}`)
	answered(t, r, http.StatusOK)
	expect.Contains(t, r.body, "Paris")
	expect.Contains(t, fetch(d.endpoint(), "/v1/completions", prompted(strings.Repeat(" word", 3000), 2)).body, "maximum context length is 2048 tokens")

	// The prompt fills more than a block, which is 128 tokens on the CPU.
	answered(t, fetch(d.endpoint(), "/v1/completions", fmt.Sprintf(`{"prompt":%q,"max_tokens":16,"temperature":0}`, strings.Repeat("red green blue yellow ", 40))), http.StatusOK)
	d.await("the drafter has been used, and the router has had cache events", func() bool {
		var stored float64
		for line := range strings.Lines(d.page("m:frontend/0")) {
			if strings.HasPrefix(line, "dynamo_component_kv_cache_events_applied{") && strings.Contains(line, `event_type="stored"`) && strings.Contains(line, `status="ok"`) {
				stored += decode[float64](t, line[strings.LastIndexByte(line, ' '):])
			}
		}
		return stored > 0 && metric(t, d.page("m/0"), "vllm:spec_decode_num_accepted_tokens_total") > 0
	})
	expect.Equal(t, "the signal", d.model("m").Signal, fleet.SignalFresh)

	d.set(fmt.Sprintf(settings, " --no-such-flag"))
	expect.Contains(t, d.run("apply").stderr, "checking the flags", "no flag --no-such-flag")
	expect.Equal(t, "the attempt", d.worker("m/0").Attempt, 1)
	d.set(fmt.Sprintf(settings, ""))
	drainWaitsForAStranger(t, d)
}

// This stream goes straight to the frontend, as another node's would reach the worker: no gate here counts it.
func drainWaitsForAStranger(t *testing.T, d deployment) {
	planned := gjson.Get(d.ctl("plan", "--json"), `workers.#(id="m:frontend/0").argv`).Raw
	argv := d.net.enter("curl", "-sSN", "--noproxy", "*", "http://127.0.0.1:"+flagValue(decode[[]string](t, planned), "--http-port")+"/v1/completions",
		"--json", `{"model":"m","prompt":"Once upon a time","max_tokens":1500,"ignore_eos":true,"stream":true}`)
	curl := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	out, err := curl.StdoutPipe()
	expect.OK(t, err)
	expect.OK(t, curl.Start())
	events := bufio.NewReader(out)
	_, err = events.ReadString('\n')
	expect.OK(t, err)

	worker, restarted := d.worker("m/0"), d.inBackground("restart", "m/0")
	d.awaitWorker("m/0", in(fleet.Draining))
	endpoint, waited := d.endpoint(), make(chan reply, 1)
	go func() { waited <- fetch(endpoint, "/v1/completions", completion("m", "Hi")) }()

	// By itself the worker would fail the stream 5 s after SIGTERM, and a shim would kill it after 10.
	for began := time.Now(); time.Since(began) < 20*time.Second; {
		event, err := events.ReadString('\n')
		expect.OK(t, err)
		expect.Lacks(t, event, `"error"`)
	}
	expect.Equal(t, "the worker's state", d.worker("m/0").State, fleet.Draining)
	expect.OK(t, curl.Process.Kill())
	_, _ = io.Copy(io.Discard, out)
	_ = curl.Wait() // it was killed
	ended := time.Now()
	d.awaitWorker("m/0", func(w api.Worker) bool { return w.Attempt > worker.Attempt })
	if t.Logf("the drain ended %s after its last request", time.Since(ended).Round(time.Second)); time.Since(ended) > 5*time.Minute {
		t.Error("it has run to its deadline")
	}
	expect.Equal(t, "launcherctl's exit status", restarted().code, 0)
	answered(t, <-waited, http.StatusOK)
	expect.Equal(t, "crashes", len(d.events("crashed")), 0)
	expect.Lacks(t, d.ctl("logs", "m/0"), "tower_http")
}
