package server_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// want requires a status, and that a gjson query of the reply gives some JSON.
func (w *worker) want(status int, query, value, path, body string, headers ...string) {
	w.t.Helper()
	if got, reply := w.call(path, body, headers...); got != status || !gjson.Valid(reply) || gjson.Get(reply, query).Raw != value {
		w.t.Errorf("%s: want %d with %s = %s, got %d %s", path, status, query, value, got, reply)
	}
}

func TestPoolingModelAnswersEachInput(t *testing.T) {
	t.Parallel()
	w := simulator("ENGINESIM_SPEED=100").launch(t, "m", "--runner", "pooling", "--max-model-len", "3").ready()
	w.want(200, "[data.#,data.1.embedding.#,usage.total_tokens]", "[2,32,4]", "/v1/embeddings", `{"input":["12345678","12345"]}`)
	w.want(400, "error.param", `"input_tokens"`, "/v1/embeddings", `{"input":[1,2,3,4]}`)
	w.want(200, "data.#", "1", "/v1/embeddings", `{"input":[1,2,3]}`)
	w.want(200, `data.#(embedding%"*=").index`, "0", "/v1/embeddings", `{"input":"a","encoding_format":"base64"}`)
	w.want(200, "data.0.object", `"pooling"`, "/pooling", `{"input":"a"}`)
	w.want(200, "data.0.probs.#", "2", "/classify", `{"input":"a"}`)
	w.want(200, "data.#", "2", "/v1/score", `{"text_1":"a","text_2":["b","c"]}`)
	w.want(200, "data.#", "1", "/score", `{"queries":"a","documents":"b"}`)
	w.want(200, "results.#.document.text", `["a","b"]`, "/v2/rerank", `{"query":"q","documents":["c","b","a"],"top_n":2}`)
	w.want(404, "detail", `"Not Found"`, "/v1/completions", `{"prompt":"a"}`)
}

func TestGeneratingModelServesAdaptersAudioAndTokens(t *testing.T) {
	t.Parallel()
	w := simulator("ENGINESIM_SPEED=100").launch(t, "m", "--lora-modules", "a=/a", `{"name":"b","path":"/b"}`).ready()
	w.want(200, "[data.#.id,data.#.parent]", `[["m","a","b"],[null,"m","m"]]`, "/v1/models", "")
	w.want(200, "[model,usage.completion_tokens]", `["b",16]`, "/v1/completions", `{"model":"b","prompt":"a"}`)
	w.want(400, "error.code", "400", "/v1/completions", cued("typo"))

	form := func(model string) string {
		return "--X\r\nContent-Disposition: form-data; name=file; filename=a.wav\r\n\r\n\xff\x00\r\n" +
			"--X\r\nContent-Disposition: form-data; name=model\r\n\r\n" + model + "\r\n--X--\r\n"
	}
	multipart := []string{"Content-Type", "multipart/form-data; boundary=X"}
	w.want(200, "@keys", `["text","usage"]`, "/v1/audio/transcriptions", form("m"), multipart...)
	w.want(404, "error.param", `"model"`, "/v1/audio/translations", form("nope"), multipart...)

	_, reply := w.call("/tokenize", `{"prompt":"naïve text"}`)
	w.want(200, "prompt", `"naïve text"`, "/detokenize", reply)
}

func TestRequestIDsInFlightMustDiffer(t *testing.T) {
	t.Parallel()
	w := simulator("ENGINESIM_PROFILE=slow").launch(t, "m").ready()
	defer w.open(endless, "X-Request-Id", "same").Close()
	w.want(400, "error.message", `"Request id same already running."`, "/v1/completions", `{"prompt":"a"}`, "X-Request-Id", "same")
}

func TestKeyGuardsOnlyVersionedPaths(t *testing.T) {
	t.Parallel()
	w := simulator("VLLM_API_KEY=k").launch(t, "m").ready()
	w.want(401, "error", `"Unauthorized"`, "/v1/models", "")
	w.want(200, "object", `"list"`, "/v1/models", "", "Authorization", "Bearer k")
}

func TestMetricsFollowTheModelAndItsFaults(t *testing.T) {
	t.Parallel()
	w := faulty("old-metrics").launch(t, `odd "name"\`, "-sc", `{"method":"ngram","num_speculative_tokens":3}`).ready()
	for range 2 {
		w.call("/v1/completions", `{"prompt":"`+strings.Repeat("four", 600)+`"}`)
	}
	m := w.metrics()
	_, old := m["vllm:gpu_cache_usage_perc"]
	_, current := m["vllm:kv_cache_usage_perc"]
	if accepted, hits := m["vllm:spec_decode_num_accepted_tokens_total"], m["vllm:prefix_cache_hits_total"]; accepted == 0 || hits != 512 || !old || current {
		t.Errorf("%v accepted tokens, %v cached, old name %v, current name %v", accepted, hits, old, current)
	}
	faulty("no-metrics").launch(t, "m").ready().want(http.StatusNotFound, "detail", `"Not Found"`, "/metrics", "")
}
