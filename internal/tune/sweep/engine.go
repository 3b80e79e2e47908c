package sweep

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/tidwall/gjson"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/internal/tune/workload"
)

const (
	maxPage  = 16 << 20 // of metrics, or in one event
	pageWait = 10 * time.Second
)

// An Engine is the side of a Bench that speaks to vLLM.
type Engine struct {
	http    *http.Client
	model   string
	seed    uint64
	context int // the longest, in tokens
}

// Connect returns the engine that client sends every request to.
func Connect(ctx context.Context, client *http.Client, model string, seed uint64) (Engine, error) {
	e := Engine{http: client, model: model, seed: seed}
	page, err := e.get(ctx, "/v1/models")
	if err != nil {
		return e, SettingError{fmt.Errorf("the engine does not list its model: %w", err)}
	}
	e.context = int(gjson.GetBytes(page, "data.0.max_model_len").Int())
	return e, nil
}

// Sample reads the engine's metrics.
func (e Engine) Sample(ctx context.Context) (fleet.Sample, bool) {
	page, err := e.get(ctx, "/metrics")
	if err != nil {
		return fleet.Sample{}, false
	}
	return vllm.ParseMetrics(page)
}

func (e Engine) get(ctx context.Context, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, pageWait)
	defer cancel()
	resp, err := e.do(ctx, http.MethodGet, path, nil)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return io.ReadAll(io.LimitReader(resp.Body, maxPage))
}

func (e Engine) do(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	return e.http.Do(req)
}

// Send streams one request.
func (e Engine) Send(ctx context.Context, r workload.Request, salt string) (Reply, error) {
	body, err := e.body(r, salt)
	if err != nil {
		return Reply{}, err
	}
	resp, err := e.do(ctx, http.MethodPost, r.Path, body)
	if err != nil {
		return Reply{}, SettingError{fmt.Errorf("the engine cannot be reached: %w", errors.Unwrap(err))}
	}
	defer resp.Body.Close()
	switch status := resp.StatusCode; {
	case status == http.StatusOK:
		return readStream(resp.Body)
	case status >= http.StatusInternalServerError:
		return Reply{}, SettingError{fmt.Errorf("the engine answered with status %d", status)}
	default:
		page, _ := io.ReadAll(io.LimitReader(resp.Body, maxPage))
		return Reply{}, fmt.Errorf("the engine refuses %s, on %s, with status %d: %.300s", cmp.Or(r.Place, "a made-up prompt"), r.Path, status,
			cmp.Or(gjson.GetBytes(page, "error.message").Str, "a sweep needs a model that generates text"))
	}
}

// body makes a request repeatable, unless it has its own sampling settings.
func (e Engine) body(r workload.Request, salt string) ([]byte, error) {
	fields := map[string]any{"temperature": 0, "seed": e.seed}
	if r.Body == nil {
		r = r.Within(e.context)
		fields["prompt"], fields["max_tokens"], fields["ignore_eos"] = r.Prompt(), r.Output, true
	} else {
		var own map[string]json.RawMessage
		if err := json.Unmarshal(r.Body, &own); err != nil {
			return nil, fmt.Errorf("%s: %w", r.Place, err)
		}
		for name, value := range own {
			fields[name] = value
		}
	}
	fields["model"], fields["cache_salt"] = e.model, salt
	fields["stream"], fields["stream_options"] = true, map[string]bool{"include_usage": true}
	return json.Marshal(fields)
}

// outputs are where an event has what the model made. The ids of tool calls are left out, being random.
var outputs = []string{"text", "delta.content", "delta.reasoning", "delta.reasoning_content", "delta.tool_calls.0.function.name", "delta.tool_calls.0.function.arguments"}

// readStream hashes the output of the first choice, however it is cut into events.
func readStream(stream io.Reader) (reply Reply, _ error) {
	sum, lines := sha256.New(), bufio.NewScanner(stream)
	lines.Buffer(nil, maxPage)
	for lines.Scan() {
		data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: "))
		if !ok {
			continue
		}
		event := gjson.ParseBytes(data)
		if usage := event.Get("usage"); usage.IsObject() {
			reply.Input, reply.Output = int(usage.Get("prompt_tokens").Int()), int(usage.Get("completion_tokens").Int())
		}
		choice := event.Get("choices.0")
		if choice.Exists() && reply.First.IsZero() {
			reply.First = time.Now()
		}
		if choice.Get("index").Int() == 0 {
			for _, path := range outputs {
				_, _ = io.WriteString(sum, choice.Get(path).Str)
			}
		}
	}
	if lines.Err() != nil || reply.First.IsZero() || reply.Output < 1 { // usage comes last
		return reply, SettingError{errors.New("the engine broke off a reply; `launcherctl events` may say why")}
	}
	reply.Hash = fmt.Sprintf("%.8x", sum.Sum(nil))
	return reply, nil
}
