package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/tputest"
)

func TestEachReleaseGetsMostModelLenOnlyIfItReadsIt(t *testing.T) {
	t.Parallel()
	const (
		hazard  = "may attend to only part of its context"
		older   = "is older than VLLM_TPU_MOST_MODEL_LEN"
		ignores = "ignores VLLM_TPU_MOST_MODEL_LEN"
		gone    = "no longer reads VLLM_TPU_MOST_MODEL_LEN"
	)
	for packages, warning := range map[string]string{
		"vllm-0.9.1":     "vLLM 0.9.1 " + older,
		"vllm_tpu-0.9.3": "vllm-tpu 0.9.3 " + older,

		"vllm-0.9.2":                       hazard,
		"vllm-0.13.0+tpu":                  hazard,
		"vllm_tpu-0.10.1.1":                hazard,
		"vllm-0.13.0 tpu_inference-0.13.3": ignores + " where tpu-inference is installed",

		"vllm_tpu-0.11.1 tpu_inference-0.11.1": "vllm-tpu 0.11.1 " + ignores,
		"vllm_tpu-0.25.0 tpu_inference-0.25.0": "vllm-tpu 0.25.0 " + ignores,
		"vllm-0.14.0":                          "vLLM 0.14.0 " + ignores,

		"vllm_tpu-0.26.0 tpu_inference-0.26.0": "vllm-tpu 0.26.0 " + gone,
		"vllm_tpu-0.32.0 tpu_inference-0.32.0": "vllm-tpu 0.32.0 " + gone,

		"": "cannot tell which release",
	} {
		n, _ := tpuNode(t, "v6e", 4, `
			models.lone = { model = "org/a", runtime = "tpu", most_model_len = 2048, args = "--max-model-len 32768" }
			models.pair = { model = "org/b", runtime = "tpu", most_model_len = 2048, args = "--max-model-len 32768", replicas = 2 }
			runtimes.tpu.command = "$DIR/venv/bin/vllm"`)
		tputest.Runtime(t, n.path("venv"), program("enginesim"), strings.Fields(packages)...)
		plan := gjson.Parse(n.ctl("plan", "--json"))

		var got []string
		for _, w := range plan.Get("workers").Array() {
			context := flagValue(decode[[]string](t, w.Get("argv").Raw), "--max-model-len")
			got = append(got, fmt.Sprintf("%s pool=%s context=%s variable=%s", w.Get("id"), w.Get("pool"), context, w.Get("env.VLLM_TPU_MOST_MODEL_LEN")))
		}
		variable, lead := "", "most_model_len cannot help"
		if warning == hazard {
			variable, lead = "2048", "gets VLLM_TPU_MOST_MODEL_LEN"
		}
		expect.Equal(t, packages, got, []string{
			"lone/0 pool= context=32768 variable=" + variable,
			"pair/0 pool=long context=32768 variable=",
			"pair/1 pool=short context=2048 variable=",
		})
		expect.Contains(t, plan.Get(`warnings.#(model=="lone")#.message`).Raw, lead, warning)
		expect.Lacks(t, plan.Get(`warnings.#(model=="pair")#.message`).Raw, "most_model_len")
	}
}

// mixIsServedWhole sends the model "m", whose contexts are 128 and 256 tokens, 396 short requests
// and four long ones. The dense prompt is one that the gateway takes for short, and the engine does not.
func mixIsServedWhole(t *testing.T, n *node, dense string) (unlimited reply) {
	complete := func(prompt string, tokens int) string {
		return fmt.Sprintf(`{"model":"m","prompt":%s,"max_tokens":%d,"ignore_eos":true}`, prompt, tokens)
	}
	type request struct {
		path, body string
		tokens     int64 // zero for as many as there is room for
	}
	long := []request{
		{"/v1/completions", complete(`"`+strings.Repeat("the ", 200)+`"`, 8), 8},
		{"/v1/completions", complete(`"`+strings.Repeat("the ", 100)+`"`, 40), 40},
		{"/v1/completions", complete(dense, 8), 8},
		{"/v1/chat/completions", `{"model":"m","ignore_eos":true,"messages":[{"role":"user","content":"` + strings.Repeat("the ", 80) + `"}]}`, 0},
	}
	requests, replies, endpoint := make([]request, 400), make([]reply, 400), n.endpoint()
	var clients errgroup.Group
	clients.SetLimit(4)
	for i := range requests {
		if requests[i] = (request{"/v1/completions", complete(fmt.Sprintf(`"Number %d is"`, i), 2), 2}); i%100 == 50 {
			requests[i] = long[i/100]
		}
		clients.Go(func() error { replies[i] = fetch(endpoint, requests[i].path, requests[i].body); return replies[i].err })
	}
	expect.OK(t, clients.Wait())

	byWorker := map[string]int{}
	for i, r := range replies {
		answered(t, r, http.StatusOK)
		worker := r.header.Get("X-Launcherd-Worker")
		if byWorker[worker]++; i%100 == 50 {
			expect.Equal(t, "a long request's worker", worker, "m/0")
		}
		if want := requests[i].tokens; want > 0 {
			expect.Equal(t, "the tokens in reply to "+requests[i].body, gjson.Get(r.body, "usage.completion_tokens").Int(), want)
		}
	}
	expect.Equal(t, "requests by worker", byWorker, map[string]int{"m/0": 4, "m/1": 396})
	expect.Contains(t, fetch(endpoint, "/metrics", "").body, `launcherd_pool_moves_total{model="m"} 1`+"\n")
	expect.Equal(t, "the context that clients are told", gjson.Get(fetch(endpoint, "/v1/models/m", "").body, "max_model_len").Int(), 256)
	return replies[350]
}

const pools = `
	[models.m]
	model = "org/m"
	replicas = 2
	most_model_len = 128
	args = "--max-model-len 256"`

func TestAMixOfShortAndLongRequestsIsServedWhole(t *testing.T) {
	t.Parallel()
	n := serve(t, pools)
	mixIsServedWhole(t, n, `["`+strings.Repeat("the ", 150)+`","a","b"]`)
	expect.Contains(t, n.ctl("status"), "m/0 (long)", "m/1 (short)")
}

func TestPoolsOutliveTheDaemonAShortWorkerAndTheirSetting(t *testing.T) {
	t.Parallel()
	n := serve(t, pools)
	workerFor := func(tokens int) string {
		r := fetch(n.endpoint(), "/v1/completions", fmt.Sprintf(`{"model":"m","prompt":"hello","max_tokens":%d}`, tokens))
		answered(t, r, http.StatusOK)
		return r.header.Get("X-Launcherd-Worker")
	}
	_ = n.signal(syscall.SIGKILL)
	n.start()
	n.awaitReady()
	expect.Equal(t, "the workers after adoption", []string{workerFor(4), workerFor(130), workerFor(130)}, []string{"m/1", "m/0", "m/0"})

	release := n.hold("m")
	expect.OK(t, syscall.Kill(n.worker("m/1").PID, syscall.SIGKILL))
	answered(t, release(), http.StatusOK)
	expect.Equal(t, "the restarted worker's pool", n.awaitWorker("m/1", readyAt(2)).Pool, fleet.Short)

	n.configure(strings.Replace(pools, "most_model_len = 128", "routing.policy = 'round-robin'", 1))
	n.ctl("apply")
	first, second := workerFor(130), workerFor(130)
	expect.Equal(t, "both take long requests", first != second, true)
}
