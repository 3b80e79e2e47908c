package gateway_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/fleet"
)

var forwarded = []string{
	"/v1/chat/completions", "/v1/chat/completions/batch", "/v1/completions", "/v1/responses", "/v1/messages",
	"/v1/messages/count_tokens", "/v1/embeddings", "/v1/score", "/v1/rerank", "/v2/rerank", "/rerank", "/score",
	"/pooling", "/classify", "/tokenize", "/detokenize", "/v1/audio/transcriptions", "/v1/audio/translations", "/tokenizer_info",
}

// requestFor returns a good request for model "m" on a forwarded route.
func (r *rig) requestFor(path string) *http.Request {
	switch {
	case path == "/tokenizer_info":
		return r.request(r.t.Context(), http.MethodGet, path+"?model=m", "")
	case strings.Contains(path, "/audio/"):
		return r.request(r.t.Context(), http.MethodPost, path, upload("m", "RIFF"), "Content-Type", uploadType)
	}
	return r.request(r.t.Context(), http.MethodPost, path+"?beta=true&a=%2f", hello)
}

func TestEveryClientRouteReachesItsModelWithItsQuery(t *testing.T) {
	r := onSockets(t)
	w := r.workerOn("tcp", ok)
	r.add(fleet.Model{Name: "other"}, routesTo(r.worker(crash)))
	r.serve(w)
	for _, path := range forwarded {
		req := r.requestFor(path)
		r.do(req).is(t, 200)
		equal(t, "URI", w.last(t).uri, req.URL.RequestURI())
	}
}

func TestH2PrivateAndOddPathsNeverReachAWorker(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serve(w)
	for _, path := range []string{
		"/invocations", "/sleep", "/collective_rpc", "/load", "/docs", "/generative_scoring", "/v1/load_lora_adapter",
		"/v1/chat/completions/render", "/v1/responses/1/cancel", "/", "/v1", "/v1/chat/completions/", "//v1/chat/completions",
		"/v1/chat/completions/../../../sleep", "/sleep/../v1/completions", "/v1/./completions", "/v1/%63ompletions",
		"/v1%2Fcompletions", "/v1/completions%00", "/v1/completions;x", "/V1/completions", "http://gateway/sleep",
	} {
		for _, method := range []string{"POST", "GET"} {
			readReply(r.raw(method+" "+path+" HTTP/1.1\r\nHost: gateway\r\nContent-Length: 2\r\n\r\n{}")).refuses(t, 404, "no route")
		}
	}
	r.get("/v1/models/../../sleep").refuses(t, 404, "no model")
	equal(t, "requests at the worker", len(w.requests()), 0)
}

func TestE12MistakesAreTheCallersAndSayWhatToMend(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serve(w)
	for body, words := range map[string]string{
		``:                                   "ends after 0 bytes",
		`{"model":"m",}`:                     "at byte 14",
		`{'model':'m'}`:                      "double quotes",
		`[{"model":"m"}]`:                    "expected an object",
		`{"model":["m"]}`:                    "must be a string",
		"\xff\xfe{\x00}\x00":                 "UTF-16",
		`{"a":` + strings.Repeat("[", 1<<20): "deeper than 1000",
	} {
		r.post(chatPath, body).refuses(t, 400, words)
	}
	r.post(chatPath, `{"model":"nope"}`).refuses(t, 404, `"nope"; choose one of: m, chat`)
	r.post("/chat/completions", hello).refuses(t, 404, "base URL")
	r.post(chatPath, upload("m", ""), "Content-Type", uploadType).refuses(t, 415, "application/json")
	r.post("/v1/audio/translations", hello).refuses(t, 415, "multipart/form-data")
	r.post("/v1/audio/translations", upload("m", "")[:100], "Content-Type", uploadType).refuses(t, 400, "closing boundary")
	equal(t, "Allow", r.get(chatPath).refuses(t, 405, "takes POST").header.Get("Allow"), "POST")
	equal(t, "Allow", r.post("/v1/models", "").refuses(t, 405, "takes GET").header.Get("Allow"), "GET, HEAD")
	equal(t, "requests at the worker", len(w.requests()), 0)
}

func TestErrorsOnMessagesAreAnthropicsToo(t *testing.T) {
	r := onSockets(t)
	r.serve(r.worker(ok))
	got, engine := r.post("/v1/messages", `{"model":"nope"}`).refuses(t, 404, "nope"), captured(t, "messages-error-404")
	equal(t, "type", got.json("type"), engine.json("type"))
	equal(t, "error.type", got.json("error.type"), engine.json("error.type"))
}

func TestNamesAreListedWithTheEnginesFieldsWhileNoWorkerIsReady(t *testing.T) {
	r := onSockets(t)
	equal(t, "with no models", r.get("/v1/models").is(t, 200).json("data"), "[]")

	spec := fleet.Model{Name: "smol", Source: "org/smol", Aliases: []string{"team/chat"}, Flags: fleet.Flags{LoRAs: []string{"sql"}}}
	r.add(spec, fleet.Routes{Coming: true})
	equal(t, "before any start", r.get("/v1/models").json("data.#.id"), `["smol","team/chat","sql"]`)

	var cards []json.RawMessage
	for _, card := range gjson.Get(captured(t, "models-lora").body, "data").Array() {
		cards = append(cards, json.RawMessage(card.Raw))
	}
	r.route(0, fleet.Routes{Coming: true, Cards: cards})
	list := r.get("/v1/models").is(t, 200)
	equal(t, "ids", list.json("data.#.id"), `["smol","team/chat","sql","tuned"]`)
	equal(t, "lengths", list.json("data.#.max_model_len"), `[2048,2048,null]`)
	equal(t, "parents", list.json("data.#.parent"), `[null,null,"smol","smol"]`)
	for path, id := range map[string]string{"smol": "smol", "team/chat": "team/chat", "team%2Fchat": "team/chat", "org/smol": "org/smol"} {
		equal(t, path, r.get("/v1/models/"+path).is(t, 200).json("[id,owned_by,max_model_len]"), fmt.Sprintf(`[%q,"vllm",2048]`, id))
	}
	r.get("/v1/models/nope").refuses(t, 404, "nope")
}

func TestReadyNeedsOneModelThatCanServe(t *testing.T) {
	r := onSockets(t)
	r.add(fleet.Model{Name: "a"}, fleet.Routes{Reason: "it ran out of memory"})
	r.add(fleet.Model{Name: "b"}, fleet.Routes{Coming: true})
	r.get("/health").is(t, 200)
	got := r.get("/ready").is(t, 503)
	equal(t, "states", got.json("models.#.state"), `["unavailable","starting"]`)
	equal(t, "reason", got.json("models.0.reason"), "it ran out of memory")

	r.route(1, routesTo(r.worker(ok)))
	equal(t, "states", r.get("/ready").is(t, 200).json("models.#.state"), `["unavailable","ready"]`)
}

func TestAModelThatLoadsOnDemandIsReadyAndListedWhileUnloaded(t *testing.T) {
	r := onSockets(t)
	r.add(fleet.Model{Name: "a", OnDemand: true}, fleet.Routes{Coming: true})
	equal(t, "states", r.get("/ready").is(t, 200).json("models.#.[state,workers]"), `[["ready",0]]`)
	equal(t, "names", r.get("/v1/models").json("data.#.id"), `["a"]`)

	r.route(0, fleet.Routes{Reason: "it is stopped"})
	r.get("/ready").is(t, 503)
}

func TestD8LoRANamesPassUnchanged(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serve(r.worker(crash))
	r.add(fleet.Model{Name: "base", Flags: fleet.Flags{LoRAs: []string{"sql"}}}, routesTo(w))
	r.post(chatPath, `{"model":"sql"}`).is(t, 200)
	equal(t, "body", w.last(t).body, `{"model":"sql"}`)
}

func TestSourceIsANameOnlyWhileItIsUnambiguous(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serve(w)
	r.post(chatPath, `{"model":"org/m"}`).is(t, 200)
	equal(t, "body", w.last(t).body, `{"model":"m"}`)

	r.add(fleet.Model{Name: "twin", Source: "org/m"}, routesTo(r.worker(ok)))
	r.post(chatPath, `{"model":"org/m"}`).refuses(t, 404, "m, twin")

	r.add(fleet.Model{Name: "org/m", Source: "org/m"}, routesTo(w))
	r.post(chatPath, `{"model":"org/m"}`).is(t, 200)
	equal(t, "body", w.last(t).body, `{"model":"org/m"}`)
}

func TestRequestThatNamesNoModelGoesToTheOnlyOne(t *testing.T) {
	r := onSockets(t)
	w := r.worker(ok)
	r.serve(w)
	named := map[string]string{
		`{}`:                   `{"model":"m"}`,
		` {"a":{"model":"x"}}`: ` {"model":"m","a":{"model":"x"}}`,
		`{"model": null}`:      `{"model": "m"}`,
		`{"model":""}`:         `{"model":"m"}`,
	}
	for body, want := range named {
		r.post(chatPath, body).is(t, 200)
		equal(t, "body", w.last(t).body, body)
		r.post("/v1/messages", body).is(t, 200)
		equal(t, "body where the engine needs a name", w.last(t).body, want)
	}
	r.add(fleet.Model{Name: "second"}, routesTo(w))
	for body := range named {
		r.post(chatPath, body).refuses(t, 400, "m, second")
	}
}
