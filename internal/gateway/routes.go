package gateway

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"launcherd/internal/gateway/internal/prompt"
)

// A route is one path that the gateway answers.
type route struct {
	path    string
	methods []string
	own     func(*call) error // nil for a route that is forwarded
	open    bool              // needs no key
	stored  bool              // its path names a stored response
	body    bodyKind
	dialect dialect
	work    work
	prompt  prompt.Shape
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
		{path: "/v1/chat/completions", methods: post, body: jsonBody, work: generates, prompt: prompt.Chat},
		{path: "/v1/chat/completions/batch", methods: post, body: jsonBody, work: generates, prompt: prompt.Chat},
		{path: "/v1/completions", methods: post, body: jsonBody, work: generates, prompt: prompt.Completion},
		{path: "/v1/responses", methods: post, body: jsonBody, work: generates, dialect: responses, prompt: prompt.Responses},
		{path: "/v1/messages", methods: post, body: jsonBody, work: generates, dialect: messages, prompt: prompt.Messages},
		{path: "/v1/messages/count_tokens", methods: post, body: jsonBody, dialect: messages},
		{path: "/v1/audio/transcriptions", methods: post, body: formBody, work: generates},
		{path: "/v1/audio/translations", methods: post, body: formBody, work: generates},
		{path: "/v1/embeddings", methods: post, body: jsonBody, work: reads, prompt: prompt.Pooling},
		{path: "/v1/score", methods: post, body: jsonBody, work: reads, prompt: prompt.Pairs},
		{path: "/v1/rerank", methods: post, body: jsonBody, work: reads, prompt: prompt.Pairs},
		{path: "/v2/rerank", methods: post, body: jsonBody, work: reads, prompt: prompt.Pairs},
		{path: "/rerank", methods: post, body: jsonBody, work: reads, prompt: prompt.Pairs},
		{path: "/score", methods: post, body: jsonBody, work: reads, prompt: prompt.Pairs},
		{path: "/pooling", methods: post, body: jsonBody, work: reads, prompt: prompt.Pooling},
		{path: "/classify", methods: post, body: jsonBody, work: reads, prompt: prompt.Pooling},
		{path: "/tokenize", methods: post, body: jsonBody},
		{path: "/detokenize", methods: post, body: jsonBody},
		{path: "/tokenizer_info", methods: get},

		{path: "/v1/models", methods: look, own: (*call).listModels},
		{path: "/health", methods: look, own: (*call).health, open: true},
		{path: "/ready", methods: look, own: (*call).ready, open: true},
		{path: "/metrics", methods: look, own: (*call).export},
		{path: "/metrics/targets", methods: look, own: (*call).listTargets},
		{path: "/status", methods: look, own: (*call).leadToPage, open: true},
		{path: pagePath + "data.json", methods: look, own: (*call).pageData},
	})
	modelRoute   = &route{path: modelPrefix + "{id}", methods: look, own: (*call).showModel}
	storedRoute  = &route{path: "/v1/responses/{id}", methods: get, stored: true, dialect: responses}
	cancelRoute  = &route{path: "/v1/responses/{id}/cancel", methods: post, stored: true, dialect: responses}
	unknownRoute = &route{path: "unknown"}

	storedPath = regexp.MustCompile(`^/v1/responses/(resp_\w+)(/cancel)?$`)
)

func byPath(list []route) map[string]*route {
	table := make(map[string]*route, len(list))
	for _, r := range list {
		table[r.path] = &r
	}
	return table
}

func routeAt(path string) *route {
	if found := routes[path]; found != nil {
		return found
	}
	switch match := storedPath.FindStringSubmatch(path); {
	case strings.HasPrefix(path, modelPrefix):
		return modelRoute
	case strings.HasPrefix(path, pagePath):
		return pageRoute
	case match == nil:
		return nil
	case match[2] == "":
		return storedRoute
	}
	return cancelRoute
}

// findRoute matches the path as the client spelt it, with nothing decoded or
// cleaned. It returns a route even with an error, to say what to count it under.
func findRoute(r *http.Request) (*route, error) {
	if isPreflight(r) {
		return preflightRoute, nil
	}
	path := r.URL.EscapedPath()
	if path == "/" && strings.Contains(r.Header.Get("Accept"), "text/html") { // a browser
		path = "/status"
	}
	found := routeAt(path)
	if found == nil {
		hint := "the usual routes are /v1/chat/completions and /v1/models, and the status page is at " + pagePath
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
