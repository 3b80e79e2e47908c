//go:build real

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/tidwall/gjson"

	"launcherd/internal/api"
	"launcherd/internal/fleet"
)

const (
	smol      = "HuggingFaceTB/SmolLM2-135M-Instruct"
	smolFlags = "--dtype float32 --max-model-len 2048 --max-num-batched-tokens 256 --enforce-eager"
)

func required(t *testing.T, name string) string {
	t.Helper()
	if os.Getenv(name) == "" {
		t.Fatalf("%s is not set: run these tests with `make test-real`", name)
	}
	return os.Getenv(name)
}

// realNode returns a node whose default runtime is real vLLM, with the user's own model cache.
func realNode(t *testing.T, settings string) *node {
	t.Helper()
	n := newNode(t, settings)
	n.patience, n.env = 15*time.Minute, os.Environ()
	n.write("launcherd.toml", fmt.Sprintf("state_dir = 'state'\ngateway.listen = '127.0.0.1:0'\nruntimes.default.command = [%q]", required(t, "LAUNCHERD_TEST_VLLM")))
	return n
}

// metric adds up the series of one metric on a page.
func metric(t *testing.T, page, name string) (sum float64) {
	t.Helper()
	for _, match := range regexp.MustCompile(`(?m)^`+regexp.QuoteMeta(name)+`(?:\{.*\})? (\S+)$`).FindAllStringSubmatch(page, -1) {
		sum += decode[float64](t, match[1])
	}
	return sum
}

// The subtests share their engines, which take a minute each to start.
func TestRealVLLM(t *testing.T) {
	n := realNode(t, fmt.Sprintf(`
		[models.smol]
		model = %q
		aliases = ["chat"]
		replicas = 2
		memory = "30%%"
		args = "%s --max-num-seqs 4"
		speculative = { method = "ngram", num_speculative_tokens = 3, prompt_lookup_min = 2, prompt_lookup_max = 4 }
		admission.max_waiting_requests = 2
		[models.embed]
		model = "sentence-transformers/all-MiniLM-L6-v2"
		memory = "10%%"
		args = "--runner pooling --dtype float32 --enforce-eager"`, smol, smolFlags))
	n.start()
	n.ctl("start", "smol")
	n.ctl("start", "embed")

	t.Run("TheOfficialGoClientIsServed", func(t *testing.T) { goClientIsServed(t, n) })
	t.Run("TheOfficialPythonClientIsServed", func(t *testing.T) { pythonClientIsServed(t, n) })
	t.Run("EachMetricsPortShowsAcceptedDraftTokens", func(t *testing.T) { draftsAreAccepted(t, n) })
	t.Run("OverloadAndAKilledWorkerLoseNoRequest", func(t *testing.T) { overloadLosesNothing(t, n) })
}

const capitalQuestion = "What is the capital of France?"

func goClientIsServed(t *testing.T, n *node) {
	client := openai.NewClient(option.WithBaseURL(n.endpoint()+"/v1"), option.WithAPIKey("unused"), option.WithMaxRetries(0))
	request := openai.ChatCompletionNewParams{
		Model: "chat", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(capitalQuestion)},
		MaxTokens: openai.Int(12), Temperature: openai.Float(0),
	}
	whole, err := client.Chat.Completions.New(t.Context(), request)
	must(t, err)
	contains(t, whole.Choices[0].Message.Content, "Paris")

	var streamed strings.Builder
	stream := client.Chat.Completions.NewStreaming(t.Context(), request)
	for stream.Next() {
		streamed.WriteString(stream.Current().Choices[0].Delta.Content)
	}
	must(t, stream.Err())
	equal(t, "the streamed reply", streamed.String(), whole.Choices[0].Message.Content)

	embedding, err := client.Embeddings.New(t.Context(), openai.EmbeddingNewParams{Model: "embed", Input: openai.EmbeddingNewParamsInputUnion{OfString: openai.String("hello")}})
	must(t, err)
	equal(t, "dimensions", len(embedding.Data[0].Embedding), 384)
}

func pythonClientIsServed(t *testing.T, n *node) {
	python := exec.Command(required(t, "LAUNCHERD_TEST_PYTHON"), "testdata/client.py", "chat", capitalQuestion)
	python.Env = []string{"OPENAI_BASE_URL=" + n.endpoint() + "/v1", "OPENAI_API_KEY=unused"}
	o := execute(t, python)
	if o.code != 0 {
		t.Fatal(o.all())
	}
	got := gjson.Parse(o.stdout)
	contains(t, got.Get("whole").Str, "Paris")
	equal(t, "the streamed reply", got.Get("streamed").Str, got.Get("whole").Str)
	equal(t, "dimensions", got.Get("dimensions").Int(), 384)
	contains(t, got.Get("models").Raw, `"chat"`, `"embed"`, `"smol"`)
}

func draftsAreAccepted(t *testing.T, n *node) {
	flood(t, n.endpoint(), 4, 4, func(row int) string {
		return fmt.Sprintf(`{"model":"smol","prompt":"%d: %s","max_tokens":16,"temperature":0}`, row, strings.Repeat("red green blue yellow ", 6))
	})
	for _, w := range n.model("smol").Workers {
		var accepted float64
		n.await(w.ID+" shows its requests", func() bool { // a port's page may be a second old
			page := scrape(w.MetricsURL).body
			accepted = metric(t, page, "vllm:spec_decode_num_accepted_tokens_total")
			return metric(t, page, "vllm:request_success_total") >= 3 && metric(t, page, "vllm:num_requests_running") == 0
		})
		if t.Logf("%s accepted %v draft tokens", w.ID, accepted); accepted == 0 {
			t.Errorf("%s accepted none", w.ID)
		}
	}
}

func overloadLosesNothing(t *testing.T, n *node) {
	victim := n.worker("smol/1")
	tree := append(childrenOf(t, victim.PID), victim.PID)
	if len(tree) < 2 {
		t.Fatalf("vLLM has no engine process: %v", tree)
	}
	endpoint, flooded := n.endpoint(), make(chan int64)
	go func() {
		flooded <- flood(t, endpoint, 96, 48, func(row int) string {
			return fmt.Sprintf(`{"model":"smol","prompt":"Row %d is about","max_tokens":8,"min_tokens":8}`, row)
		})
	}()
	n.await("the gateway holds the excess", func() bool { return n.model("smol").Queued > 0 && n.worker("smol/1").InFlight > 0 })
	must(t, syscall.Kill(victim.PID, syscall.SIGKILL))
	n.awaitWorker("smol/1", func(w api.Worker) bool { return w.State == fleet.Failed || w.Attempt > victim.Attempt })
	if slices.ContainsFunc(tree, alive) {
		t.Errorf("one of %v is left", tree)
	}

	equal(t, "refusals", <-flooded, 0)
	t.Logf("%d requests were in flight at the crash", n.events("crashed")[0].InFlight)
	replacement := n.awaitWorker("smol/1", readyAt(victim.Attempt+1))
	equal(t, "its metrics port", replacement.MetricsURL, victim.MetricsURL)
	equal(t, "the signal", n.model("smol").Signal, fleet.SignalFresh)
}

func TestRealFailedStartIsExplained(t *testing.T) {
	n := realNode(t, fmt.Sprintf("[models.smol]\nmodel = %q\nargs = '--max-model-len 100000'", smol))
	n.start()
	o := n.run("start")
	equal(t, "exit status", o.code, 1)
	contains(t, o.stderr, "--max-model-len", "is greater than the derived max_model_len")
	equal(t, "it is given up on", n.worker("smol/0").RetryAt.IsZero(), true)
}
