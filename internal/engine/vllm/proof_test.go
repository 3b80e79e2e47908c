package vllm

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/fleet"
)

func TestOnlyAnEnginesOwnFaultFailsItsProof(t *testing.T) {
	const speech = "/v1/audio/transcriptions"
	const chat, text, ids, oldRefusal = "/v1/chat/completions", "/v1/completions", "/v1/completions of ids", -1
	for name, test := range map[string]struct {
		statuses map[string]int // 404 for any other route
		says     string
		proved   bool
		failedAt string
	}{
		"a chat model":               {statuses: map[string]int{chat: 200, text: 500}, proved: true},
		"no chat template":           {statuses: map[string]int{chat: 400, text: 200}, proved: true},
		"a template that we trip":    {statuses: map[string]int{chat: 500, text: 200}, proved: true},
		"no tokenizer":               {statuses: map[string]int{chat: 500, text: 500, ids: 200}, proved: true},
		"a classifier":               {statuses: map[string]int{"/classify": 200}, proved: true},
		"a context too short for us": {statuses: map[string]int{chat: 400, text: 400, ids: 400}},
		"a model of images alone":    {statuses: map[string]int{"/v1/embeddings": 501, "/pooling": 500}},
		"an unknown kind":            {},
		"every inference fails":      {statuses: map[string]int{chat: 500, text: 500, ids: 500}, failedAt: chat},
		"a base model that fails":    {statuses: map[string]int{chat: 400, text: 500, ids: 500}, failedAt: text},
		"speech in another language": {statuses: map[string]int{speech: 400}},
		"no audio packages":          {statuses: map[string]int{speech: 400}, says: "Invalid or unsupported audio file.", failedAt: speech},
		"an old release that fails":  {statuses: map[string]int{chat: oldRefusal, "/v1/embeddings": 500}, failedAt: "/v1/embeddings"},
	} {
		t.Run(name, func(t *testing.T) {
			engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				route, reply := r.URL.Path, `{"error":{"message":"`+cmp.Or(test.says, `out of\n  order`)+`"}}`
				if body, _ := io.ReadAll(r.Body); gjson.GetBytes(body, "prompt").IsArray() {
					route = ids
				}
				if status := cmp.Or(test.statuses[route], http.StatusNotFound); status == http.StatusOK {
					reply = `{"choices":[{}],"data":[{}]}`
				} else if status != oldRefusal {
					w.WriteHeader(status)
				}
				_, _ = io.WriteString(w, reply)
			}))
			defer engine.Close()
			client := NewClient(fleet.Address{Network: "tcp", Addr: strings.TrimPrefix(engine.URL, "http://")})
			defer client.Close()

			proved, err := client.Prove(t.Context(), "m")
			failure, failed := errors.AsType[*InferenceError](err)
			if proved != test.proved || failed != (test.failedAt != "") || failed && (failure.Path != test.failedAt || failure.Message != cmp.Or(test.says, "out of order")) {
				t.Errorf("got %v, %#v", proved, err)
			}
		})
	}
}
