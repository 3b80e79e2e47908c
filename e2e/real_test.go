//go:build real

package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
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
	"launcherd/internal/expect"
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
		args = "%s --max-num-seqs 4 --enable-prompt-tokens-details"
		speculative = { method = "ngram", num_speculative_tokens = 3, prompt_lookup_min = 2, prompt_lookup_max = 4 }
		admission.max_waiting_requests = 2
		env.VLLM_ENABLE_RESPONSES_API_STORE = 1
		routing.policy = "round-robin"
		stages.exact = { temperature = 0.25, top_p = 0.5 }
		stages.loose = { temperature = 1.5, top_p = 0.75, force = ["top_p"] }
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
	t.Run("StagesReachTheEngineWithTheirOwnSettings", func(t *testing.T) { stagesReachTheEngine(t, n) })
	t.Run("AStoredResponseIsAskedOfItsWorker", func(t *testing.T) { storedResponsesAreFound(t, n) })
	t.Run("ABatchIsAnswered", func(t *testing.T) { aBatchIsAnswered(t, n) })
	t.Run("CacheAwareRoutingFindsMoreCachedTokens", func(t *testing.T) { cacheAwareBeatsRoundRobin(t, n) })
	t.Run("OverloadAndAKilledWorkerLoseNoRequest", func(t *testing.T) { overloadLosesNothing(t, n) })
	t.Run("ARollingChangeLosesNoStream", func(t *testing.T) { rollingChangeLosesNothing(t, n) })
	t.Run("AChangeToABrokenFlagIsUndone", func(t *testing.T) { brokenFlagIsUndone(t, n) })
	t.Run("AStoppedEngineCoreIsReplaced", func(t *testing.T) { stoppedCoreIsReplaced(t, n) })
}

const capitalQuestion = "What is the capital of France?"

func goClientIsServed(t *testing.T, n *node) {
	client := openai.NewClient(option.WithBaseURL(n.endpoint()+"/v1"), option.WithAPIKey("unused"), option.WithMaxRetries(0))
	request := openai.ChatCompletionNewParams{
		Model: "chat", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(capitalQuestion)},
		MaxTokens: openai.Int(12), Temperature: openai.Float(0),
	}
	whole, err := client.Chat.Completions.New(t.Context(), request)
	expect.OK(t, err)
	expect.Contains(t, whole.Choices[0].Message.Content, "Paris")

	var streamed strings.Builder
	stream := client.Chat.Completions.NewStreaming(t.Context(), request)
	for stream.Next() {
		streamed.WriteString(stream.Current().Choices[0].Delta.Content)
	}
	expect.OK(t, stream.Err())
	expect.Equal(t, "the streamed reply", streamed.String(), whole.Choices[0].Message.Content)

	embedding, err := client.Embeddings.New(t.Context(), openai.EmbeddingNewParams{Model: "embed", Input: openai.EmbeddingNewParamsInputUnion{OfString: openai.String("hello")}})
	expect.OK(t, err)
	expect.Equal(t, "dimensions", len(embedding.Data[0].Embedding), 384)
}

func pythonClientIsServed(t *testing.T, n *node) {
	python := exec.Command(required(t, "LAUNCHERD_TEST_PYTHON"), "testdata/client.py", "chat", capitalQuestion)
	python.Env = []string{"OPENAI_BASE_URL=" + n.endpoint() + "/v1", "OPENAI_API_KEY=unused"}
	o := execute(t, python)
	if o.code != 0 {
		t.Fatal(o.all())
	}
	got := gjson.Parse(o.stdout)
	expect.Contains(t, got.Get("whole").Str, "Paris")
	expect.Equal(t, "the streamed reply", got.Get("streamed").Str, got.Get("whole").Str)
	expect.Equal(t, "dimensions", got.Get("dimensions").Int(), 384)
	expect.Contains(t, got.Get("models").Raw, `"chat"`, `"embed"`, `"smol"`)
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

// The responses route repeats the settings that it was given.
func stagesReachTheEngine(t *testing.T, n *node) {
	for _, c := range []struct{ stage, extra, want string }{
		{"exact", "", "[0.25,0.5]"},
		{"loose", "", "[1.5,0.75]"},
		{"loose", `,"temperature":0.125,"top_p":1`, "[0.125,0.75]"},
	} {
		r := fetch(n.endpoint(), "/v1/responses", fmt.Sprintf(`{"model":"smol:%s","input":"Hello","max_output_tokens":2%s}`, c.stage, c.extra))
		answered(t, r, http.StatusOK)
		expect.Equal(t, c.stage+c.extra, gjson.Get(r.body, "[temperature,top_p]").Raw, c.want)
	}
}

func storedResponsesAreFound(t *testing.T, n *node) {
	first := fetch(n.endpoint(), "/v1/responses", `{"model":"smol","input":"Hello","max_output_tokens":2}`)
	answered(t, first, http.StatusOK)
	id := gjson.Get(first.body, "id").Str
	for range 2 { // in turn, one of these would go to the other worker
		answered(t, fetch(n.endpoint(), "/v1/responses/"+id, ""), http.StatusOK)
	}
	next := fetch(n.endpoint(), "/v1/responses", fmt.Sprintf(`{"model":"smol","input":"Go on","max_output_tokens":2,"previous_response_id":%q}`, id))
	answered(t, next, http.StatusOK)
	expect.Equal(t, "the worker", next.header.Get("X-Launcherd-Worker"), first.header.Get("X-Launcherd-Worker"))
}

func cacheAwareBeatsRoundRobin(t *testing.T, n *node) {
	roundRobin := converse(t, n, "first")

	before := n.identities("smol")
	n.edit("round-robin", "cache-aware")
	n.ctl("apply")
	_ = n.signal(syscall.SIGKILL)
	n.start()
	n.awaitReady()
	expect.Equal(t, "the workers, after a change of routing and a crash of the daemon", n.identities("smol"), before)

	cacheAware := converse(t, n, "second")
	if t.Logf("cached tokens: %d cache-aware, %d round-robin", cacheAware, roundRobin); cacheAware <= roundRobin {
		t.Error("cache-aware routing found no more")
	}
}

// converse holds four conversations of three turns each, interleaved at random, and returns the cached tokens of all.
func converse(t *testing.T, n *node, salt string) (cached int64) {
	order := slices.Repeat([]int{0, 1, 2, 3}, 3)
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	var histories [4][]map[string]string
	for _, i := range order {
		// Each turn is longer than the 128 tokens of a block on the CPU.
		turn := strings.Repeat(fmt.Sprintf("Note %d of customer %d says that the parcel came late. ", len(histories[i]), i), 11)
		histories[i] = append(histories[i], map[string]string{"role": "user", "content": turn})
		body, err := json.Marshal(map[string]any{"model": "smol", "messages": histories[i], "max_tokens": 2, "cache_salt": salt})
		expect.OK(t, err)
		r := fetch(n.endpoint(), "/v1/chat/completions", string(body))
		answered(t, r, http.StatusOK)
		cached += gjson.Get(r.body, "usage.prompt_tokens_details.cached_tokens").Int()
		histories[i] = append(histories[i], map[string]string{"role": "assistant", "content": gjson.Get(r.body, "choices.0.message.content").Str})
	}
	return cached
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
	expect.OK(t, syscall.Kill(victim.PID, syscall.SIGKILL))
	n.awaitWorker("smol/1", func(w api.Worker) bool { return w.State == fleet.Failed || w.Attempt > victim.Attempt })
	if slices.ContainsFunc(tree, alive) {
		t.Errorf("one of %v is left", tree)
	}

	expect.Equal(t, "refusals", <-flooded, 0)
	t.Logf("%d requests were in flight at the crash", n.events("crashed")[0].InFlight)
	replacement := n.awaitWorker("smol/1", readyAt(victim.Attempt+1))
	expect.Equal(t, "its metrics port", replacement.MetricsURL, victim.MetricsURL)
	expect.Equal(t, "the signal", n.model("smol").Signal, fleet.SignalFresh)
}

func TestRealMakeRunPrintsACurlLineThatAnswers(t *testing.T) {
	run := exec.Command("make", "-C", "..", "run", "LISTEN=127.0.0.1:0")
	curl := exec.Command("sh", "-c", lines(t, run)("curl "))
	curl.Env = []string{"PATH=" + os.Getenv("PATH")}
	reply := gjson.Parse(execute(t, curl).stdout)
	expect.Equal(t, "the model that answers", reply.Get("model").Str, smol)
	expect.Equal(t, "it has said something", reply.Get("choices.0.message.content").Str != "", true)
}
