package server

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"mime"
	"mime/multipart"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tidwall/gjson"

	"launcherd/internal/sim"
)

const maxBody = 256 << 20

// A call is one request to a route, and its reply so far.
type call struct {
	*api
	route route
	w     http.ResponseWriter
	r     *http.Request

	body    gjson.Result
	cues    faults
	id      string
	served  string // the model's name in the reply
	created int64
	prompt  string

	limit, made int // output tokens
	events      int // sent on a stream
}

var cuePattern = regexp.MustCompile(`\[\[sim:([^\]]*)\]\]`)

// handle answers the request, or returns an error while none of the reply has
// been written.
func (c *call) handle() *apiError {
	raw, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, maxBody))
	if err != nil {
		return badRequest(nil, "cannot read a body of at most %d bytes: %v", maxBody, err)
	}
	if err := c.recorder.request(c.r, raw); err != nil {
		return &apiError{"cannot record the request: " + err.Error(), "InternalServerError", nil, 500}
	}
	if c.engine.isDead() {
		return engineDied
	}
	if e := c.parse(raw); e != nil {
		return e
	}
	if c.faults.has("no-chat-template") && c.route.input[0] == "messages" {
		return badRequest(nil, "As of transformers v4.44, default chat template is no longer allowed, so you must provide a chat template if the tokenizer does not define one.")
	}
	id := c.r.Header.Get("X-Request-Id")
	if id != "" {
		if _, taken := c.ids.LoadOrStore(id, nil); taken {
			return badRequest(nil, "Request id %s already running.", id)
		}
		defer c.ids.Delete(id)
	}
	c.id, c.created = c.route.id+cmp.Or(id, randomID()), time.Now().Unix()
	c.obeyCues()
	return c.route.answer(c)
}

func randomID() string { return fmt.Sprintf("%016x", rand.Uint64()) }

func (c *call) parse(raw []byte) *apiError {
	for _, match := range cuePattern.FindAllSubmatch(raw, -1) {
		cue, err := parseFault(string(match[1]), cueForms)
		if err != nil {
			return badRequest(nil, "%v", err)
		}
		c.cues = append(c.cues, cue)
	}
	mediaType, params, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type"))
	switch {
	case strings.HasPrefix(c.r.URL.Path, "/v1/audio/"):
		c.body = parseForm(raw, params["boundary"])
	case mediaType != "application/json":
		return invalid(nil, "Unsupported Media Type: Only 'application/json' is allowed")
	case !json.Valid(raw):
		return invalid("body.1", "JSON decode error")
	default:
		c.body = gjson.ParseBytes(raw)
	}
	if required := c.route.input[0]; !c.body.Get(required).Exists() {
		return invalid("body."+required, "Field required")
	}
	for _, field := range slices.Backward(c.route.input) {
		c.prompt += textOf(c.body.Get(field))
	}

	c.served = c.names[0]
	name := c.body.Get("model").String()
	if slices.ContainsFunc(c.adapters, func(a adapter) bool { return a.Name == name }) {
		c.served = name
	} else if name != "" && !slices.Contains(c.names, name) {
		return &apiError{fmt.Sprintf("The model `%s` does not exist. Valid aliases: %s.", name, strings.Join(c.names, ", ")), "NotFoundError", "model", 404}
	}
	return nil
}

// parseForm turns the readable fields of a multipart form into a JSON object. A
// file stands as its name.
func parseForm(raw []byte, boundary string) gjson.Result {
	fields := map[string]string{}
	form := multipart.NewReader(bytes.NewReader(raw), boundary)
	for part, err := form.NextPart(); err == nil; part, err = form.NextPart() {
		if value, err := io.ReadAll(part); err == nil {
			fields[part.FormName()] = cmp.Or(part.FileName(), string(value))
		}
	}
	return gjson.Parse(js(fields))
}

// obeyCues carries out the cues that act before the request reaches the engine.
func (c *call) obeyCues() {
	for _, cue := range c.cues {
		switch cue.name {
		case "hold":
			if awaitFile(c.r.Context(), cue.arg) != nil {
				panic(http.ErrAbortHandler) // the client has left
			}
		case "exit0":
			os.Exit(0)
		case "crash":
			crash()
		case "freeze":
			c.engine.freeze()
		case "deaf":
			c.deaf.Store(true)
		case "core-dies":
			c.engine.kill()
		}
	}
}

func crash() {
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}

// run puts the prompt through the engine for c.limit tokens. It calls admitted
// once the request can no longer be refused, and step as tokens are made.
func (c *call) run(admitted func(), step func(n int)) *apiError {
	if c.faults.has("fail-inference") {
		return noKernel
	}
	defer c.open.Add(-1)
	if open := c.open.Add(1); c.maxQueued > 0 && open > int64(c.maxQueued) {
		c.rejected.Add(1)
		return queueFull
	}
	steps, abort := c.engine.submit(&sim.Request{
		Prompt: min(tokensIn(c.prompt), c.profile.KVTokens/2), // a batch to pool can be any length
		Output: c.limit,
		Blocks: blockHashes(c.served+c.body.Get("cache_salt").Raw, c.prompt),
	})
	defer abort()
	admitted()
	for c.made < c.limit {
		select {
		case n := <-steps:
			c.made += int(n)
			step(int(n))
		case <-c.engine.dead:
			return engineDied
		case <-c.r.Context().Done():
			panic(http.ErrAbortHandler)
		}
	}
	return nil
}

// checkLength refuses a sequence that the model's context cannot hold.
func (c *call) checkLength(input, output int) *apiError {
	switch {
	case output > c.maxModelLen:
		return badRequest("max_tokens", "max_tokens=%d cannot be greater than max_model_len=%d. Please request fewer output tokens. "+
			"(parameter=max_tokens, value=%[1]d)", output, c.maxModelLen)
	case input+output > c.maxModelLen:
		return badRequest("input_tokens", "This model's maximum context length is %d tokens. However, you requested %d output tokens "+
			"and your prompt contains %d input tokens. (parameter=input_tokens, value=%[3]d)", c.maxModelLen, output, input)
	}
	return nil
}

func (c *call) reply(format string, args ...any) *apiError {
	writeJSON(c.w, http.StatusOK, fmt.Sprintf(format, args...))
	return nil
}
