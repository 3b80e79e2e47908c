package server_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"
)

func TestSimulatorKeepsTheContract(t *testing.T) {
	t.Parallel()
	contract(t, simulator("ENGINESIM_PROFILE=slow", "ENGINESIM_SPEED=3"), false)
}

const (
	contractModel = "HuggingFaceTB/SmolLM2-135M-Instruct"
	shapesFile    = "testdata/shapes.txt"
	endless       = `{"prompt":"Once","max_tokens":2000,"ignore_eos":true,"stream":true}`
)

// contract is what launcherd relies on, in vLLM and in the simulator alike. With
// record, the program's replies replace the expected shapes.
func contract(t *testing.T, p program, record bool) {
	p.env = append(p.env, "VLLM_HTTP_TIMEOUT_KEEP_ALIVE=1")
	t.Run("an unknown flag exits 2", func(t *testing.T) {
		p.launch(t, contractModel, "--no-such-flag").wantExit(2, "unrecognized arguments: --no-such-flag")
	})
	w := p.launch(t, contractModel, strings.Fields("--dtype float32 --max-model-len 2048 --max-num-batched-tokens 256 --enforce-eager "+
		"--max-num-seqs 2 --max_num_queued_reqs=3 --served-model-name smol alias")...).ready()

	t.Run("markers come in order", func(t *testing.T) { markersComeInOrder(w.in(t)) })
	t.Run("replies have the recorded shapes", func(t *testing.T) { repliesHaveTheirShapes(w.in(t), record) })
	t.Run("tokens are counted", func(t *testing.T) { tokensAreCounted(w.in(t)) })
	t.Run("gauges follow load and hang-ups", func(t *testing.T) { gaugesFollowLoad(w.in(t)) })
	t.Run("idle connections are closed", func(t *testing.T) { idleConnectionsAreClosed(w.in(t)) })
	t.Run("SIGTERM exits 0 and leaves the socket", func(t *testing.T) {
		check(t, w.cmd.Process.Signal(syscall.SIGTERM))
		w.in(t).wantExit(0, "")
		_, err := os.Stat(w.address)
		check(t, err)
	})
}

func markersComeInOrder(w *worker) {
	log := w.log()
	for _, marker := range []string{
		"non-default args", "Resolved architecture", "Initializing a V1 LLM engine", "Starting to load model",
		"Loading weights took", "KV cache size:", "Application startup complete",
	} {
		var found bool
		if _, log, found = strings.Cut(log, marker); !found {
			w.t.Fatalf("%q is missing or early", marker)
		}
	}
}

func repliesHaveTheirShapes(w *worker, record bool) {
	const (
		hello  = `"messages":[{"role":"user","content":"Say hello."}]`
		chat   = `{"model":"smol","temperature":0,"max_tokens":4,` + hello
		text   = `{"model":"smol","temperature":0,"max_tokens":4,"prompt":"The capital of France is"`
		input  = `{"model":"smol","temperature":0,"max_output_tokens":4,"input":"Say hello."`
		stream = `,"stream":true}`
		usage  = `,"stream_options":{"include_usage":true}`
	)
	var got []string
	for _, c := range []struct {
		name, path, body string
		headers          []string
	}{
		{"version", "/version", "", nil},
		{"models", "/v1/models", "", nil},
		{"chat", "/v1/chat/completions", chat + "}", nil},
		{"chat stream", "/v1/chat/completions", chat + stream, nil},
		{"chat stream with usage", "/v1/chat/completions", chat + usage + stream, nil},
		{"completion", "/v1/completions", text + "}", nil},
		{"completion stream", "/v1/completions", text + stream, nil},
		{"completion stream with usage", "/v1/completions", text + usage + stream, nil},
		{"response", "/v1/responses", input + "}", nil},
		{"response stream", "/v1/responses", input + stream, nil},
		{"message", "/v1/messages", chat + "}", nil},
		{"message stream", "/v1/messages", chat + stream, nil},
		{"count tokens", "/v1/messages/count_tokens", `{"model":"smol",` + hello + "}", nil},
		{"tokenize", "/tokenize", `{"prompt":"Say hello."}`, nil},
		{"detokenize", "/detokenize", `{"tokens":[100,200]}`, nil},
		{"second name", "/v1/completions", `{"model":"alias","prompt":"One","temperature":0,"max_tokens":1}`, nil},
		{"unknown model", "/v1/chat/completions", `{"model":"nope",` + hello + stream, nil},
		{"unknown model in a message", "/v1/messages", `{"model":"nope","max_tokens":4,` + hello + "}", nil},
		{"unknown route", "/v1/nope", "{}", nil},
		{"route of another kind of model", "/v1/embeddings", `{"input":"One"}`, nil},
		{"wrong method", "/v1/completions", "", nil},
		{"broken JSON", "/v1/completions", "{nope", nil},
		{"not declared JSON", "/v1/completions", text + "}", []string{"Content-Type", "text/plain"}},
		{"no messages", "/v1/chat/completions", `{"model":"smol"}`, nil},
		{"usage without a stream", "/v1/completions", text + usage + "}", nil},
		{"no output", "/v1/completions", `{"prompt":"One","max_tokens":0}`, nil},
		{"too much output", "/v1/completions", `{"prompt":"One","max_tokens":5000}`, nil},
		{"too much output in a message", "/v1/messages", `{"model":"smol","max_tokens":5000,` + hello + "}", nil},
		{"too much input", "/v1/completions", `{"prompt":"` + strings.Repeat("one ", 2100) + `"` + stream, nil},
	} {
		status, contentType, reply := w.exchange(c.path, c.body, c.headers...)
		got = append(got, fmt.Sprintf("# %s: %d %s", c.name, status, contentType))
		got = append(got, replyShape(reply)...)
	}
	if record {
		check(w.t, os.WriteFile(shapesFile, []byte(strings.Join(got, "\n")+"\n"), 0o644))
	}
	want, err := os.ReadFile(shapesFile)
	check(w.t, err)
	if diff := cmp.Diff(strings.Split(strings.TrimSuffix(string(want), "\n"), "\n"), got); diff != "" {
		w.t.Errorf("(-%s +got)\n%s", shapesFile, diff)
	}
}

// replyShape describes a JSON reply, or a stream event by event, with a run of
// like events given once. Any other framing shows up as it is.
func replyShape(reply string) []string {
	var shapes []string
	for event := range strings.SplitAfterSeq(reply, "\n\n") {
		prefix, data := "", event
		if before, after, ok := strings.Cut(event, "data: "); ok && strings.HasSuffix(after, "\n\n") {
			prefix, data = strings.ReplaceAll(before, "\n", " | ")+"data: ", strings.TrimSuffix(after, "\n\n")
		}
		var value any
		if json.Unmarshal([]byte(data), &value) == nil {
			data = shape(value)
		}
		if event != "" {
			shapes = append(shapes, prefix+data)
		}
	}
	return slices.Compact(shapes)
}

// literal lists the fields whose values are part of the contract.
var literal = []string{"object", "type", "role", "model", "root", "max_model_len", "status", "finish_reason", "stop_reason", "code", "param"}

func shape(value any) string {
	var parts []string
	switch v := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			if slices.Contains(literal, key) && v[key] != nil {
				parts = append(parts, fmt.Sprintf("%s=%v", key, v[key]))
			} else {
				parts = append(parts, key+":"+shape(v[key]))
			}
		}
		return "{" + strings.Join(parts, " ") + "}"
	case []any:
		for _, item := range v {
			parts = append(parts, shape(item))
		}
		return "[" + strings.Join(slices.Compact(parts), " ") + "]"
	case float64:
		return "number"
	case nil:
		return "null"
	}
	return fmt.Sprintf("%T", value)
}

func tokensAreCounted(w *worker) {
	before := w.metrics()
	_, reply := w.call("/v1/completions", `{"prompt":[11,12,13],"max_tokens":5,"ignore_eos":true}`, "X-Request-Id", "mine")
	if got := gjson.Get(reply, "[id,usage.prompt_tokens,usage.completion_tokens,usage.total_tokens]").Raw; got != `["cmpl-mine",3,5,8]` {
		w.t.Errorf("id and usage are %s", got)
	}
	for name, want := range map[string]float64{
		"vllm:prompt_tokens_total": 3, "vllm:generation_tokens_total": 5, "vllm:request_success_total": 1, "vllm:prefix_cache_queries_total": 3,
	} {
		w.until(fmt.Sprint(name, " has grown by ", want), func() bool { return w.metrics()[name]-before[name] == want })
	}
	for _, name := range []string{"vllm:num_preemptions_total", "vllm:prefix_cache_hits_total", "vllm:cache_config_info"} {
		if _, ok := before[name]; !ok {
			w.t.Errorf("%s is missing", name)
		}
	}
}

func gaugesFollowLoad(w *worker) {
	finished := w.metrics()["vllm:request_success_total"]
	var streams []io.Closer
	for range 3 { // the last gets its headers while it waits
		streams = append(streams, w.open(endless))
	}
	w.untilLoad(2, 1)
	if usage := w.metrics()["vllm:kv_cache_usage_perc"]; usage <= 0 || usage > 1 {
		w.t.Errorf("KV usage is %v", usage)
	}
	if status, reply := w.call("/v1/completions", endless); status != http.StatusServiceUnavailable || !strings.Contains(reply, "currently busy") {
		w.t.Errorf("beyond --max-num-queued-reqs: %d %s", status, reply)
	}
	for _, s := range streams {
		s.Close()
	}
	w.untilLoad(0, 0)
	if now := w.metrics()["vllm:request_success_total"]; now != finished {
		w.t.Errorf("%v abandoned requests ran to their end", now-finished)
	}
}

func idleConnectionsAreClosed(w *worker) {
	conn, err := net.Dial(w.network, w.address)
	check(w.t, err)
	defer conn.Close()
	sent := time.Now()
	fmt.Fprint(conn, "GET /health HTTP/1.1\r\nHost: worker\r\n\r\n")
	reader := bufio.NewReader(conn)
	resp, err := http.ReadResponse(reader, nil)
	check(w.t, err)
	resp.Body.Close()
	check(w.t, conn.SetReadDeadline(time.Now().Add(4500*time.Millisecond))) // short of the default
	if _, err := reader.ReadByte(); !errors.Is(err, io.EOF) || time.Since(sent) < 900*time.Millisecond {
		w.t.Errorf("after %v: %v; want it closed after a second", time.Since(sent), err)
	}
}
