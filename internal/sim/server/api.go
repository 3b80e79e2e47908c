package server

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// api is vLLM's HTTP front end.
type api struct {
	*options
	engine   *liveEngine
	recorder *recorder
	pages    map[string]http.HandlerFunc
	keys     []string
	faults   faults

	ids      sync.Map     // the X-Request-Id of each request in flight
	open     atomic.Int64 // requests in the engine
	rejected atomic.Int64 // by --max-num-queued-reqs
	deaf     atomic.Bool  // its pages are never answered
}

type task int

const (
	anyTask task = iota
	generation
	pooling
)

// A route is a POST path that clients use.
type route struct {
	task   task     // the kind of model that has it
	id     string   // how the ids of its replies begin
	input  []string // the fields that hold the prompt; the first is required
	answer func(*call) *apiError
}

var routes = map[string]route{
	"/v1/chat/completions":      {generation, "chatcmpl-", []string{"messages"}, chat.answer},
	"/v1/completions":           {generation, "cmpl-", []string{"prompt"}, completions.answer},
	"/v1/responses":             {generation, "resp_", []string{"input", "instructions"}, responses.answer},
	"/v1/messages":              {generation, "chatcmpl-", []string{"messages", "system"}, messages.answer},
	"/v1/messages/count_tokens": {generation, "", []string{"messages", "system"}, countTokens},
	"/v1/audio/transcriptions":  {generation, "trsc-", []string{"file"}, transcriptions.answer},
	"/v1/audio/translations":    {generation, "trsl-", []string{"file"}, translations.answer},
	"/tokenize":                 {anyTask, "", []string{"@this", "prompt", "messages"}, tokenize},
	"/detokenize":               {anyTask, "", []string{"tokens"}, detokenize},
	"/v1/embeddings":            {pooling, "embd-", []string{"input"}, pooled(embedding)},
	"/pooling":                  {pooling, "pool-", []string{"input"}, pooled(hiddenState)},
	"/classify":                 {pooling, "classify-", []string{"input"}, pooled(classification)},
	"/score":                    scoreRoute,
	"/v1/score":                 scoreRoute,
	"/rerank":                   rerankRoute,
	"/v1/rerank":                rerankRoute,
	"/v2/rerank":                rerankRoute,
}

var (
	scoreRoute  = route{pooling, "score-", []string{"[text_2,documents,items,data_2]|0", "text_1", "queries", "data_1"}, pooled(score)}
	rerankRoute = route{pooling, "score-", []string{"documents", "query"}, rerank}
)

func newAPI(o *options, set *settings, rec *recorder) *api {
	a := &api{options: o, engine: newLiveEngine(o.profile, set.speed), recorder: rec, keys: o.flags["--api-key"], faults: set.faults}
	if set.faults.has("hang-inference") {
		a.engine.freeze()
	}
	if key := os.Getenv("VLLM_API_KEY"); key != "" && a.keys == nil {
		a.keys = []string{key}
	}
	a.pages = map[string]http.HandlerFunc{
		"/health":    a.health,
		"/version":   fixed(`{"version":"` + version + `"}`),
		"/v1/models": fixed(o.modelList()),
	}
	if _, ok := o.flags["--enable-tokenizer-info-endpoint"]; ok {
		a.pages["/tokenizer_info"] = fixed(`{"tokenizer_class":"FourByteTokenizer"}`)
	}
	if !set.faults.has("no-metrics") {
		a.pages["/metrics"] = a.metrics(set.faults.has("old-metrics"))
	}
	return a
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	page, isPage := a.pages[r.URL.Path]
	rt, isRoute := routes[r.URL.Path]
	isRoute = isRoute && a.has(rt, r.URL.Path)
	switch {
	case !a.authorised(r):
		writeJSON(w, http.StatusUnauthorized, `{"error":"Unauthorized"}`)
	case isPage && a.deaf.Load():
		<-r.Context().Done()
	case isPage && r.Method == http.MethodGet:
		page(w, r)
	case isRoute && r.Method == http.MethodPost:
		c := &call{api: a, route: rt, w: w, r: r}
		if e := c.handle(); e != nil {
			writeJSON(w, e.Code, e.render(r.URL.Path))
		}
	case isPage || isRoute:
		writeJSON(w, http.StatusMethodNotAllowed, `{"detail":"Method Not Allowed"}`)
	default:
		writeJSON(w, http.StatusNotFound, `{"detail":"Not Found"}`)
	}
}

// has reports whether this kind of model has a route.
func (a *api) has(rt route, path string) bool {
	if only, ok := a.faults.find("only"); ok {
		return rt.task == anyTask || path == only
	}
	return rt.task == anyTask || (rt.task == pooling) == a.pooling
}

func (a *api) authorised(r *http.Request) bool {
	guarded := strings.HasPrefix(r.URL.Path, "/v1") || strings.HasPrefix(r.URL.Path, "/v2")
	return a.keys == nil || !guarded || slices.Contains(a.keys, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
}

func (a *api) health(w http.ResponseWriter, _ *http.Request) {
	if a.engine.isDead() {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

func (o *options) modelList() string {
	now := time.Now().Unix()
	var cards []string
	add := func(id, root string, parent, maxLen any) {
		cards = append(cards, fmt.Sprintf(`{"id":%s,"object":"model","created":%d,"owned_by":"vllm","root":%s,"parent":%s,"max_model_len":%s,`+
			`"permission":[{"id":"modelperm-%s","object":"model_permission","created":%[2]d,"allow_create_engine":false,"allow_sampling":true,`+
			`"allow_logprobs":true,"allow_search_indices":false,"allow_view":true,"allow_fine_tuning":false,"organization":"*","group":null,"is_blocking":false}]}`,
			js(id), now, js(root), js(parent), js(maxLen), randomID()))
	}
	for _, name := range o.names {
		add(name, o.model, nil, o.maxModelLen)
	}
	for _, a := range o.adapters {
		add(a.Name, a.Path, o.names[0], nil)
	}
	return `{"object":"list","data":[` + strings.Join(cards, ",") + `]}`
}

func fixed(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, body) }
}

func writeJSON(w http.ResponseWriter, status int, body string) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body) // fails only if the client has left
}

// js encodes a plain value for a JSON template.
func js(v any) string {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return string(data)
}

type apiError struct {
	Message string `json:"message"`
	Type    string `json:"type"`
	Param   any    `json:"param"`
	Code    int    `json:"code"`
}

var (
	engineDied = &apiError{"The server had an error while processing your request.", "InternalServerError", nil, 500}
	noKernel   = &apiError{"CUDA error: no kernel image is available for execution on the device", "InternalServerError", nil, 500}
	queueFull  = &apiError{
		"The engine is currently busy and cannot accept new requests. Please try again later or on a different instance.",
		"Service Unavailable", nil, 503,
	}
)

func badRequest(param any, format string, args ...any) *apiError {
	return &apiError{fmt.Sprintf(format, args...), "BadRequestError", param, 400}
}

// invalid is how FastAPI refuses a body that does not fit the route's schema.
func invalid(where any, message string) *apiError {
	return &apiError{"1 validation error:\n  " + message, "Bad Request", where, 400}
}

func (e *apiError) render(path string) string {
	if !strings.HasPrefix(path, "/v1/messages") {
		return `{"error":` + js(e) + `}`
	}
	kind := cmp.Or(map[int]string{400: "invalid_request_error", 404: "not_found_error"}[e.Code], "api_error")
	return fmt.Sprintf(`{"type":"error","error":{"type":%s,"message":%s}}`, js(kind), js(e.Message))
}
