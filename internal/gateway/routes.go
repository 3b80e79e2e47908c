package gateway

import (
	"net/http"
	"slices"
	"strings"
)

// A route is one path that the gateway answers.
type route struct {
	path    string
	methods []string
	own     func(*call) error // nil for a route that is forwarded
	body    bodyKind
	dialect dialect
	work    work
}

type bodyKind int

const (
	noBody bodyKind = iota
	jsonBody
	formBody
)

// A work says which tokens a route's requests cost.
type work int

const (
	noTokens  work = iota // the model does not run
	reads                 // a prompt
	generates             // a prompt and a completion
)

const modelPrefix = "/v1/models/"

var (
	get  = []string{http.MethodGet}
	post = []string{http.MethodPost}
	look = []string{http.MethodGet, http.MethodHead}

	// routes lists every path that may reach a worker. The engine serves many
	// more, some of which run the model or reconfigure it without any key.
	routes = byPath([]route{
		{path: "/v1/chat/completions", methods: post, body: jsonBody, work: generates},
		{path: "/v1/chat/completions/batch", methods: post, body: jsonBody, work: generates},
		{path: "/v1/completions", methods: post, body: jsonBody, work: generates},
		{path: "/v1/responses", methods: post, body: jsonBody, work: generates, dialect: responses},
		{path: "/v1/messages", methods: post, body: jsonBody, work: generates, dialect: messages},
		{path: "/v1/messages/count_tokens", methods: post, body: jsonBody, dialect: messages},
		{path: "/v1/audio/transcriptions", methods: post, body: formBody, work: generates},
		{path: "/v1/audio/translations", methods: post, body: formBody, work: generates},
		{path: "/v1/embeddings", methods: post, body: jsonBody, work: reads},
		{path: "/v1/score", methods: post, body: jsonBody, work: reads},
		{path: "/v1/rerank", methods: post, body: jsonBody, work: reads},
		{path: "/v2/rerank", methods: post, body: jsonBody, work: reads},
		{path: "/rerank", methods: post, body: jsonBody, work: reads},
		{path: "/score", methods: post, body: jsonBody, work: reads},
		{path: "/pooling", methods: post, body: jsonBody, work: reads},
		{path: "/classify", methods: post, body: jsonBody, work: reads},
		{path: "/tokenize", methods: post, body: jsonBody},
		{path: "/detokenize", methods: post, body: jsonBody},
		{path: "/tokenizer_info", methods: get},

		{path: "/v1/models", methods: look, own: (*call).listModels},
		{path: "/health", methods: look, own: (*call).health},
		{path: "/ready", methods: look, own: (*call).ready},
		{path: "/metrics", methods: look, own: (*call).export},
	})
	modelRoute   = &route{path: modelPrefix + "{id}", methods: look, own: (*call).showModel}
	unknownRoute = &route{path: "unknown"}
)

func byPath(list []route) map[string]*route {
	table := make(map[string]*route, len(list))
	for _, r := range list {
		table[r.path] = &r
	}
	return table
}

// findRoute matches the path as the client spelt it, with nothing decoded or
// cleaned. It returns a route even with an error, to say what to count it under.
func findRoute(r *http.Request) (*route, error) {
	path := r.URL.EscapedPath()
	found := routes[path]
	if strings.HasPrefix(path, modelPrefix) {
		found = modelRoute
	}
	if found == nil {
		hint := "the usual routes are /v1/chat/completions and /v1/models"
		if routes["/v1"+path] != nil {
			hint = "end the client's base URL in /v1"
		}
		return unknownRoute, problemf(http.StatusNotFound, "unknown_route", "there is no route %.200q; %s", path, hint)
	}
	if !slices.Contains(found.methods, r.Method) {
		p := problemf(http.StatusMethodNotAllowed, "method_not_allowed", "%s takes %s, not %.20s", found.path, found.methods[0], r.Method)
		return found, p.with("Allow", strings.Join(found.methods, ", "))
	}
	return found, nil
}
