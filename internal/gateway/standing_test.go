package gateway_test

import (
	"fmt"
	"strings"
	"testing"

	"launcherd/internal/fleet"
)

const (
	objective = "x-llm-d-inference-objective"
	fairness  = "x-llm-d-inference-fairness-id"
	vllmOrder = "X-Vllm-Priority"
)

var trusted = fleet.Key{Name: "trusted", Priority: 5, MayRaisePriority: true, MayNameTenant: true, MayPinWorker: true}

// formField returns a part to put before an upload.
func formField(name, value string) string {
	return "--x y\r\nContent-Disposition: form-data; name=\"" + name + "\"\r\n\r\n" + value + "\r\n"
}

func TestPriorityMayAlwaysBeLoweredButRaisedOnlyIfAllowed(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serve(w)
	p := r.steerBy(new(router))
	r.withKeys(fleet.Key{Name: "plain", Priority: 5}, trusted)
	for _, c := range []struct {
		body           string
		headers        []string
		plain, trusted int
		engine         string // the body and priority header that the plain key's worker gets
	}{
		{`{}`, nil, 5, 5, `{}`},
		{`{}`, []string{objective, "urgent"}, 5, 100, `{}`},
		{`{}`, []string{"x-gateway-inference-objective", "urgent"}, 5, 100, `{}`},
		{`{}`, []string{objective, "batch"}, -100, -100, `{}`},
		{`{}`, []string{objective, "unheard-of"}, 5, 5, `{}`},
		{`{"priority":2}`, []string{objective, "urgent"}, 3, 98, `{"priority":2}`},
		{`{"priority":0}`, nil, 5, 5, `{"priority":0}`},
		{`{"priority":null}`, nil, 5, 5, `{"priority":null}`},
		{`{"priority": -2}`, nil, 5, 7, `{"priority": 0}`},
		{`{"priority":"-2"}`, nil, 5, 7, `{"priority":0}`},
		{`{"priority":-2.0}`, nil, 5, 5, `{"priority":0}`},
		{`{"priority":1,"pr\u0069ority":-2}`, nil, 5, 7, `{"priority":1,"pr\u0069ority":0}`},
		{`{"priority":-99999999999999999999}`, nil, 5, 15, `{"priority":0}`},
		{`{"priority":1798194518}`, nil, -5, -5, `{"priority":1798194518}`},
		{`{"priority":1}`, []string{vllmOrder, "-2"}, 4, 7, `{"priority":1}`},
		{`{}`, []string{vllmOrder, "-1_0"}, 5, 5, `{}`},
		{`{"priority":-2}`, []string{vllmOrder, "3"}, 2, 2, `{"priority":0}3`},
	} {
		what := fmt.Sprint(c.body, c.headers)
		r.post(chatPath, c.body, as("plain", c.headers...)...).is(t, 200)
		equal(t, what, p.last().Request.Priority, c.plain)
		equal(t, what, w.last(t).body+w.last(t).header.Get(vllmOrder), c.engine)
		r.post(chatPath, c.body, as("trusted", c.headers...)...).is(t, 200)
		equal(t, what, p.last().Request.Priority, c.trusted)
		equal(t, what, w.last(t).body, c.body)
	}
	r.post("/v1/audio/translations", formField("priority", "-2")+upload("m", ""), as("plain", "Content-Type", uploadType)...).is(t, 200)
	equal(t, "upload", w.last(t).body, formField("priority", "0")+upload("m", ""))
}

func TestTenantIsTheKeyOrOneOfItsUsers(t *testing.T) {
	r := onSockets(t)
	r.serve(r.worker(ok))
	p := r.steerBy(new(router))
	const user = "X-OpenWebUI-User-Id"
	r.withKeys(fleet.Key{Name: "plain"}, fleet.Key{Name: "ui", TenantHeader: user}, trusted)
	tenant := func(headers []string) string {
		r.post(chatPath, hello, headers...).is(t, 200)
		return p.last().Request.Tenant
	}
	equal(t, "tenant", tenant(as("plain", fairness, "x", "x-gateway-inference-fairness-id", "x", user, "x")), "plain")
	equal(t, "tenant", tenant(as("ui")), "ui")
	equal(t, "tenant", tenant(as("ui", user, "plain", fairness, "x")), "ui/plain")
	equal(t, "tenant", tenant(as("trusted", fairness, "plain")), "trusted/plain")
	equal(t, "tenant", tenant(as("trusted", "x-gateway-inference-fairness-id", "x")), "trusted/x")

	seen, long := map[string]bool{}, strings.Repeat("x", 5000)
	for _, id := range []string{long + "1", long + "2", "\xff", "é"} {
		got := tenant(as("ui", user, id))
		equal(t, "length", len(got), len("ui/")+32)
		seen[got] = true
	}
	equal(t, "tenants", len(seen), 4)
}

func TestWithNoKeysTheHeadersAreBelieved(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serve(w)
	p := r.steerBy(new(router))
	r.withKeys()
	r.post(chatPath, `{"kv_transfer_params":{"a":1}}`, objective, "urgent", vllmOrder, "-1", fairness, "x", "X-data-parallel-rank", "1").is(t, 200)
	equal(t, "priority", p.last().Request.Priority, 101)
	equal(t, "tenant", p.last().Request.Tenant, "x")
	equal(t, "the engine's headers", w.last(t).header.Get(vllmOrder)+w.last(t).header.Get("X-data-parallel-rank"), "-11")
}

func TestWorkerIsChosenOnlyByAKeyThatMay(t *testing.T) {
	r := onSockets(t)
	first, second := r.worker(ok), r.worker(ok)
	r.serve(first, second)
	r.withKeys(fleet.Key{Name: "plain"}, trusted)
	const pin = "X-Launcherd-Worker"
	bodies := []string{
		`{"kv_transfer_params":{"remote_host":"peer"}}`, `{"ec_transfer_params":{"a":1}}`,
		`{"kv_transfer_params":null,"kv_transfer_p\u0061rams":{"a":1}}`, `{"vllm_xargs":{"kv_transfer_params":"x"}}`,
	}
	for _, body := range bodies {
		r.post(chatPath, body, as("plain")...).refuses(t, 403, "_transfer_params")
	}
	form := formField("vllm_xargs", "{}") + formField("vllm_xargs", `{"kv_transfer_params":"x"}`) + upload("m", "")
	r.post("/v1/audio/translations", form, as("plain", "Content-Type", uploadType)...).refuses(t, 403, "vllm_xargs.kv_transfer_params")
	r.post(chatPath, hello, as("plain", pin, "m/1")...).refuses(t, 403, `add "worker"`)
	r.post(chatPath, hello, as("trusted", pin, "m/7")...).refuses(t, 404, "m/0, m/1")
	equal(t, "requests at the workers", len(first.requests())+len(second.requests()), 0)

	for _, body := range bodies {
		equal(t, "worker", r.post(chatPath, body, as("trusted", pin, "m/1")...).is(t, 200).worker(), "m/1")
		equal(t, "body", second.last(t).body, body)
	}
	r.route(0, routesTo(first))
	const harmless = `{"kv_transfer_params":null,"ec_transfer_params":{ },"vllm_xargs":{"a":1}}`
	r.post(chatPath, harmless, as("plain", "X-data-parallel-rank", "1")...).is(t, 200)
	equal(t, "body and rank", first.last(t).body+first.last(t).header.Get("X-data-parallel-rank"), harmless)
}

func TestPinnedRequestNeverMoves(t *testing.T) {
	r := onSockets(t)
	spare := r.worker(ok)
	r.serve(spare, r.worker(crash))
	equal(t, "code", r.post(chatPath, hello, "X-Launcherd-Worker", "m/1").is(t, 503).json("error.code"), "worker_gone")
	equal(t, "requests at the other worker", len(spare.requests()), 0)
}
