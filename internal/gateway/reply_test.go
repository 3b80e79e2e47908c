package gateway_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	sdk "github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
	"github.com/tidwall/gjson"

	"launcherd/internal/expect"
)

func TestE9F6CapturedRepliesPassUnchangedAndAreCounted(t *testing.T) {
	const request = `{"model":"chat","stream":true,"prompt":"hello"}`
	for _, c := range []struct {
		name, path, source string
		prompt, completion float64
	}{
		{"chat", chatPath, "reported", 33, 16},
		{"chat-stream-usage", chatPath, "reported", 33, 16},
		{"chat-stream", chatPath, "estimated", float64(len(request) / 4), 17}, // one event for the role
		{"completions-stream-speculative", "/v1/completions", "reported", 31, 30},
		{"responses", "/v1/responses", "reported", 33, 16},
		{"responses-stream", "/v1/responses", "reported", 33, 4},
		{"messages", "/v1/messages", "reported", 33, 8},
		{"messages-stream", "/v1/messages", "reported", 33, 4},
		{"embeddings", "/v1/embeddings", "reported", 3, 0},
		{"tokenize", "/tokenize", "estimated", 0, 0},
		{"error-400-prompt-too-long", chatPath, "estimated", 0, 0},
		{"drain-new-request", chatPath, "estimated", 0, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			for _, size := range []int{1, 37, 1 << 20} {
				inVirtualTime(t, func(t *testing.T, r *rig) {
					want := captured(t, c.name)
					w := r.worker(replays(want, size))
					r.serve(w)
					got := r.post(c.path, request).is(t, want.status)
					equal(t, "reply", got.body, want.body)
					equal(t, "Content-Type", got.header.Get("Content-Type"), want.header.Get("Content-Type"))
					equal(t, "request", w.last(t).body, strings.Replace(request, "chat", "m", 1))

					r.reaches(`request_duration_seconds_count{model="m"}`, 1)
					r.reaches(`tokens_total{kind="prompt",model="m",source="`+c.source+`"}`, c.prompt)
					r.reaches(`tokens_total{kind="completion",model="m",source="`+c.source+`"}`, c.completion)
					r.reaches(`broken_replies_total{model="m"}`, 0)
				})
			}
		})
	}
}

func TestUsageIsFoundAmidALargeReplyAndNotInItsText(t *testing.T) {
	r := onSockets(t)
	filler := `"` + strings.Repeat(`\"usage\":{\"input_tokens\":999} `, 10_000) + `"`
	want := reply{status: 200, body: `{"text":` + filler + `, "usage": {"input_tokens": 5, "cache_read_input_tokens": 128, "output_tokens": 7}, "more":` + filler + `}`}
	r.serve(r.worker(replays(want, 1<<20)))
	equal(t, "reply", r.post("/v1/messages", hello).is(t, 200).body, want.body)
	r.reaches(`tokens_total{kind="prompt",model="m",source="reported"}`, 133)
	r.reaches(`tokens_total{kind="completion",model="m",source="reported"}`, 7)
}

func TestF1EachEventIsFlushedAtOnce(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, r *rig) {
		events := []string{token, ": keep-alive\n\n", "data: " + strings.Repeat("x", 300_000) + "\r\n\r\n", done}
		received := make(chan struct{})
		r.serve(r.worker(streams("", func(w http.ResponseWriter, _ *http.Request) {
			for _, event := range events {
				send(w, event)
				<-received
			}
		})))
		response, err := r.client.Do(r.requestFor(chatPath))
		expect.OK(t, err)
		defer response.Body.Close()
		equal(t, "X-Accel-Buffering", response.Header.Get("X-Accel-Buffering"), "no")
		for _, want := range events {
			got := make([]byte, len(want))
			_, err := io.ReadFull(response.Body, got)
			expect.OK(t, err)
			equal(t, "event", string(got), want)
			received <- struct{}{}
		}
		equal(t, "the rest", collect(response, nil).is(t, 200).body, "")
	})
}

// endings are the ways in which a stream can stop short.
var endings = map[string]func(events string) http.HandlerFunc{
	"killed":              func(events string) http.HandlerFunc { return streams(events, crash) },
	"killed in an event":  func(events string) http.HandlerFunc { return streams(events+`data: {"choi`, crash) },
	"ended with no final": func(events string) http.HandlerFunc { return streams(events) },
}

func threeEvents(t *testing.T, capture string) string {
	return strings.Join(strings.SplitAfter(captured(t, capture).body, "\n\n")[:3], "")
}

func TestF3BrokenStreamEndsInOneErrorInItsOwnDialect(t *testing.T) {
	for _, c := range []struct{ capture, path, start, fields, want string }{
		{"chat-stream", chatPath, "data: ", "[error.type,error.code]", `["server_error","broken_reply"]`},
		{"responses-stream", "/v1/responses", "event: error\ndata: ", "[type,sequence_number,error.code]", `["error",3,"broken_reply"]`},
		{"messages-stream", "/v1/messages", "event: error\ndata: ", "[type,error.type]", `["error","api_error"]`},
	} {
		for name, ending := range endings {
			t.Run(c.capture+" "+name, func(t *testing.T) {
				r, events := onSockets(t), threeEvents(t, c.capture)
				spare := r.worker(ok)
				r.serve(r.worker(ending(events)), spare)
				got := r.post(c.path, hello)
				last, found := strings.CutPrefix(got.body, events+c.start)
				if !found || !gjson.Valid(last) || !strings.HasSuffix(last, "\n\n") {
					t.Fatalf("got %q, want three events and an error", got.body)
				}
				equal(t, "error", gjson.Get(last, c.fields).Raw, c.want)
				equal(t, "how the connection ended", got.err, io.ErrUnexpectedEOF)
				equal(t, "requests at the other worker", len(spare.requests()), 0)
				r.reaches(`broken_replies_total{model="m"}`, 1)
			})
		}
	}
}

func raisesAfterThree(t *testing.T, stream interface {
	Next() bool
	Err() error
}) {
	t.Helper()
	n := 0
	for stream.Next() {
		n++
	}
	if err := stream.Err(); n != 3 || err == nil || !strings.Contains(err.Error(), "worker failed") {
		t.Errorf("got %d events and then %v", n, err)
	}
}

func TestF3OfficialClientRaisesOnABrokenStream(t *testing.T) {
	for name, ending := range endings {
		t.Run(name, func(t *testing.T) {
			r := onSockets(t)
			r.serve(r.worker(ending(threeEvents(t, "chat-stream"))), r.worker(ending(threeEvents(t, "responses-stream"))))
			client := r.official()
			raisesAfterThree(t, client.Chat.Completions.NewStreaming(t.Context(), openai.ChatCompletionNewParams{Model: "m"}))
			raisesAfterThree(t, client.Responses.NewStreaming(t.Context(), responses.ResponseNewParams{Model: "m"}))
		})
	}
}

func (r *rig) official() *openai.Client {
	client := openai.NewClient(sdk.WithBaseURL("http://"+r.address.Addr+"/v1"), sdk.WithAPIKey(""), sdk.WithHTTPClient(r.client))
	return &client
}

func TestF3BrokenUnstreamedReplyAbortsTheConnection(t *testing.T) {
	r := onSockets(t)
	r.serve(r.worker(func(w http.ResponseWriter, r *http.Request) {
		send(w, `{"choices":`)
		crash(w, r)
	}))
	equal(t, "error", r.post(chatPath, hello).err, io.ErrUnexpectedEOF)
	r.reaches(`broken_replies_total{model="m"}`, 1)
}

func TestEnginesOwnErrorEventIsNotDoubled(t *testing.T) {
	for path, want := range map[string]string{
		"/v1/completions": captured(t, "engine-killed-stream").body,
		"/v1/messages":    threeEvents(t, "messages-stream") + anthropicFault,
	} {
		r := onSockets(t)
		w := r.worker(streams(want))
		w.sick.Store(true)
		r.serve(w)
		equal(t, "reply", r.post(path, hello).is(t, 200).body, want)
		r.reaches(`broken_replies_total{model="m"}`, 1)
	}
}

func TestEnginesBusyReplyGainsRetryAfter(t *testing.T) {
	r, want := onSockets(t), captured(t, "error-503-queue-full")
	r.serve(r.worker(replays(want, 1<<20)))
	got := r.post(chatPath, hello).is(t, 503)
	equal(t, "reply", got.body, want.body)
	equal(t, "Retry-After", got.header.Get("Retry-After"), "1")
}
