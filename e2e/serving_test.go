package e2e

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

func TestModelsAnswerToEveryNameOnEveryListener(t *testing.T) {
	t.Parallel()
	n := serve(t, `
		[models.gemma]
		model = "org/gemma"
		aliases = ["chat"]
		replicas = 2
		args = "--max-model-len 4096 --max-num-seqs 16"
		[models.embed]
		model = "org/embed"
		args = "--runner pooling"`)

	endpoints := n.status().Endpoints
	expect.Equal(t, "the second endpoint", endpoints[1], "unix:"+n.path("gateway.sock"))
	for _, endpoint := range endpoints {
		for _, name := range []string{"gemma", "chat", "org/gemma"} {
			r := fetch(endpoint, "/v1/completions", completion(name, "hello"))
			answered(t, r, http.StatusOK)
			expect.Equal(t, "the reply's model", gjson.Get(r.body, "model").Str, "gemma")
		}
		answered(t, fetch(endpoint, "/v1/embeddings", `{"model":"embed","input":"hello"}`), http.StatusOK)
	}
	for _, id := range []string{"gemma/0", "gemma/1"} {
		expect.Equal(t, "requests to "+id, len(n.received(n.worker(id).PID)), 3)
	}
	expect.Equal(t, "the engine's own field", gjson.Get(fetch(endpoints[0], "/v1/models/chat", "").body, "max_model_len").Int(), 4096)

	status := n.ctl("status", "--json")
	expect.Equal(t, "status", gjson.Get(status, `models.0.[name,window,in_flight,queued,workers.1.id,workers.1.state,workers.1.devices]`).Raw,
		`["gemma",48,0,0,"gemma/1","ready",[]]`)
	expect.Contains(t, fetch(endpoints[0], "/metrics", "").body,
		`launcherd_workers{model="gemma",state="ready"} 2`, `launcherd_window_requests{model="gemma"} 48`,
		`launcherd_worker_restarts_total{model="gemma",worker="gemma/1"} 0`)
	expect.Equal(t, "words in a chat's reply", len(strings.Fields(n.ctl("chat", "gemma", "--max-tokens", "5", "Hello", "there"))), 5)
}

func TestEachMetricsPortServesItsOwnEngineAndNothingElse(t *testing.T) {
	t.Parallel()
	n := serve(t, "[models.a]\nmodel = 'org/a'\n[models.b]\nmodel = 'org/b'")
	for _, name := range []string{"a", "b"} {
		url := n.worker(name + "/0").MetricsURL
		expect.Contains(t, scrape(url).body, `vllm:num_requests_waiting{engine="0",model_name="`+name+`"}`)
		answered(t, fetch(strings.TrimSuffix(url, "/metrics"), "/v1/completions", completion(name, "hello")), http.StatusNotFound)
	}
	url := n.worker("a/0").MetricsURL
	n.ctl("stop", "a")
	if scrape(url).err == nil && strings.Contains(scrape(url).body, `model_name="a"`) {
		t.Error("a stopped worker's port still serves")
	}
}

func TestAWorkerKeepsItsMetricsPortWhenTheDaemonStartsAnew(t *testing.T) {
	t.Parallel()
	const rest = "[models.z]\nmodel = 'org/z'\n"
	n := serve(t, rest)
	before := n.worker("z/0").MetricsURL
	n.configure(rest + "[models.a]\nmodel = 'org/a'")
	n.restartDaemon()
	n.awaitReady()
	expect.Equal(t, "its port", n.worker("z/0").MetricsURL, before)
}

func TestD8LoRANamesAreListedAndReachTheirWorker(t *testing.T) {
	t.Parallel()
	n := serve(t, "[models.base]\nmodel = 'org/base'\nargs = '--enable-lora --lora-modules sql=/path'\n[models.other]\nmodel = 'org/other'")
	expect.Contains(t, fetch(n.endpoint(), "/v1/models", "").body, `"id":"sql"`)
	answered(t, n.complete("sql", "hello"), http.StatusOK)
	expect.Equal(t, "what the worker got", n.received(n.worker("base/0").PID)[0].Body, completion("sql", "hello"))
}

func TestARequestWaitsForAModelThatIsLoading(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\nenv.ENGINESIM_FAULTS = 'wait-for:$DIR/loaded'")
	n.start()
	endpoint, replied := n.endpoint(), make(chan reply)
	answered(t, fetch(endpoint, "/ready", ""), http.StatusServiceUnavailable)
	go func() { replied <- fetch(endpoint, "/v1/completions", completion("m", "hello")) }()
	n.await("the request waits", func() bool { return n.model("m").Queued == 1 })
	n.write("loaded", "")
	answered(t, <-replied, http.StatusOK)
}

func TestG5WithoutMetricsRequestsPassAndStatusSaysSo(t *testing.T) {
	t.Parallel()
	n := serve(t, `
		[models.mute]
		model = "org/mute"
		env.ENGINESIM_FAULTS = "no-metrics"
		[models.old]
		model = "org/old"
		env.ENGINESIM_FAULTS = "old-metrics"`)
	n.await("the old engine is read", func() bool { return n.model("old").Signal == fleet.SignalFresh })
	n.await("the mute one fails open", func() bool { return n.model("mute").Window == 8192 })
	expect.Equal(t, "the signal", n.model("mute").Signal, fleet.SignalMissing)
	answered(t, n.complete("mute", "hello"), http.StatusOK)
}

func TestSIGTERMFinishesRequestsAndThenStopsEveryWorker(t *testing.T) {
	t.Parallel()
	n := serve(t, "[models.m]\nmodel = 'org/m'\nenv.ENGINESIM_FAULTS = 'children'")
	endpoint, release := n.endpoint(), n.hold("m")
	expect.OK(t, n.daemon.Process.Signal(syscall.SIGTERM))
	n.await("new connections are refused", func() bool { return fetch(endpoint, "/health", "").err != nil })
	answered(t, release(), http.StatusOK)
	expect.OK(t, <-n.exited)
	n.daemon = nil
	expect.Equal(t, "processes left", n.processes(), nil)
}

func TestASecondSignalCutsTheDrainShort(t *testing.T) {
	t.Parallel()
	n := serve(t, "[models.m]\nmodel = 'org/m'")
	release := n.hold("m")
	expect.OK(t, n.daemon.Process.Signal(syscall.SIGINT))
	n.await("it is shutting down", func() bool { return strings.Contains(n.read("daemon.log"), "shutting down") })
	expect.OK(t, n.signal(syscall.SIGINT))
	if r := release(); r.err == nil && r.status == http.StatusOK {
		t.Error("the request was answered after all")
	}
}

func TestH2WorkersAndTheirOwnRoutesAreOutOfReach(t *testing.T) {
	t.Parallel()
	n := serve(t, "[models.m]\nmodel = 'org/m'")
	for _, path := range []string{"/invocations", "/sleep", "/collective_rpc", "/v1/load_lora_adapter"} {
		answered(t, fetch(n.endpoint(), path, completion("m", "hello")), http.StatusNotFound)
	}
	engine := n.engine("m/0")
	expect.Equal(t, "requests that reached the engine", len(n.received(engine.PID)), 0)
	expect.Equal(t, "its port", flagValue(engine.Args, "--port"), "")
	expect.Equal(t, "the mode of its socket's folder", modeOf(t, strings.TrimSuffix(flagValue(engine.Args, "--uds"), "/engine.sock")), 0o700)
}
