package vllm

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"mime/multipart"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"
)

type fields = map[string]any

// A trial is the least request that makes one kind of model run.
type trial struct {
	path   string
	fields fields
	result string // where a reply holds it; old releases send some refusals as a 200

	audio  bool // a form with a recording, not JSON
	unsure bool // models of any input have this route, so its failure may be our text's fault
}

// trials has each kind before those whose routes its models have too. Token ids
// are for an engine without a tokenizer, and a second token makes it take a decoding step.
var trials = []trial{
	{path: "/v1/chat/completions", fields: fields{"messages": []fields{{"role": "user", "content": "Hi"}}, "max_tokens": 2}, result: "choices.0"},
	{path: "/v1/completions", fields: fields{"prompt": "Hi", "max_tokens": 2}, result: "choices.0"},
	{path: "/v1/completions", fields: fields{"prompt": []int{1}, "max_tokens": 2}, result: "choices.0"},
	{path: "/v1/embeddings", fields: fields{"input": "Hi"}, result: "data.0"},
	{path: "/v1/embeddings", fields: fields{"input": []int{1}}, result: "data.0"},
	{path: "/v1/rerank", fields: fields{"query": "Hi", "documents": []string{"Hi"}}, result: "results.0"},
	{path: "/classify", fields: fields{"input": "Hi"}, result: "data.0"},
	{path: "/v1/audio/transcriptions", fields: fields{"max_completion_tokens": 2}, result: "text", audio: true},
	{path: "/pooling", fields: fields{"input": "Hi"}, result: "data", unsure: true},
}

// An InferenceError is an engine's failure on a request that it did not refuse.
type InferenceError struct {
	Path    string
	Message string // the engine's own, on one line; empty if it gave none
	Reply   []byte
	Err     error
}

// Undecodable reports whether the engine could not read our recording. That is worded as the
// client's fault, but the file is sound: it means that vLLM's audio packages are missing.
func (e *InferenceError) Undecodable() bool {
	return strings.Contains(e.Message, "Invalid or unsupported audio file") || strings.Contains(e.Message, "install vllm[audio]")
}

// Status returns that of the reply, or zero if there was none.
func (e *InferenceError) Status() int {
	status, _ := errors.AsType[statusError](e.Err)
	return int(status)
}

func (e *InferenceError) Error() string { return e.Path + ": " + e.Err.Error() }

// Prove has the engine run one tiny inference, of the first kind that it takes,
// and reports whether it did. It waits for as long as the engine does.
//
// An engine that refuses every kind has not failed: it is one that we do not
// know how to ask. Nor has one that fails on one kind and answers another, as
// with a chat template that expects more than we send. The error is ctx's or an *InferenceError.
func (c Client) Prove(ctx context.Context, model string) (bool, error) {
	var failure error
	for _, t := range trials {
		reply, err := c.try(ctx, t, model)
		if err == nil && gjson.GetBytes(reply, t.result).Exists() {
			return true, nil
		} else if ctx.Err() != nil {
			return false, ctx.Err()
		}
		failed := &InferenceError{Path: t.path, Message: errorMessage(reply), Reply: reply, Err: err}
		if failure == nil && err != nil && (!t.refusedWith(err) || t.audio && failed.Undecodable()) {
			failure = failed
		}
	}
	return false, failure
}

func (t trial) refusedWith(err error) bool {
	status, answered := errors.AsType[statusError](err)
	return answered && (status < http.StatusInternalServerError || status == http.StatusNotImplemented || t.unsure)
}

func (c Client) try(ctx context.Context, t trial, model string) ([]byte, error) {
	t.fields = maps.Clone(t.fields)
	maps.Copy(t.fields, c.extra)
	body, kind := t.encode(model)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, origin+t.path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", kind)
	req.Header.Set("X-Request-Id", "launcherd-proof-"+rand.Text()) // so that the engine's log tells it from a client's
	return c.do(req)
}

// encode returns a body and its type. Nothing here can fail: the values are plain, and go to memory.
func (t trial) encode(model string) ([]byte, string) {
	all := maps.Clone(t.fields)
	all["model"] = model
	if !t.audio {
		body, _ := json.Marshal(all)
		return body, "application/json"
	}
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	for name, value := range all {
		_ = form.WriteField(name, fmt.Sprint(value))
	}
	file, _ := form.CreateFormFile("file", "silence.wav")
	_, _ = file.Write(silence())
	_ = form.Close()
	return body.Bytes(), form.FormDataContentType()
}

// silence returns a WAV file of one second, in 16-bit mono at the rate that speech models use.
func silence() []byte {
	const rate, size = 16_000, 2 * 16_000
	var wav []byte
	for _, part := range []any{
		[]byte("RIFF"), uint32(36 + size), []byte("WAVE"),
		[]byte("fmt "), uint32(16), []uint16{1, 1}, []uint32{rate, 2 * rate}, []uint16{2, 16},
		[]byte("data"), uint32(size), make([]byte, size),
	} {
		wav, _ = binary.Append(wav, binary.LittleEndian, part)
	}
	return wav
}

func errorMessage(reply []byte) string {
	message := cmp.Or(gjson.GetBytes(reply, "error.message").Str, gjson.GetBytes(reply, "message").Str)
	return fmt.Sprintf("%.500s", strings.Join(strings.Fields(message), " "))
}
