package gateway

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"launcherd/internal/gateway/internal/jsonscan"
)

// These decide a request's priority, tenant and worker from what it asks for and
// what its key allows. A wish that only changes how soon it is served is ignored
// where it is not allowed, since routers and libraries add those unasked. One
// that it may depend on is refused.

const (
	objectiveHeader    = "X-Llm-D-Inference-Objective"
	oldObjectiveHeader = "X-Gateway-Inference-Objective"
	fairnessHeader     = "X-Llm-D-Inference-Fairness-Id"
	oldFairnessHeader  = "X-Gateway-Inference-Fairness-Id"
	priorityHeader     = "X-Vllm-Priority"
	rankHeader         = "X-Data-Parallel-Rank"
	workerHeader       = "X-Launcherd-Worker"

	maxSteps = 10 // that vLLM's priority moves a request by, so that a gate has few bands
	maxUser  = 64 // bytes
)

// transferFields make an engine exchange its cache with a peer that the caller names.
var transferFields = []string{"kv_transfer_params", "ec_transfer_params"}

// priority returns the request's priority at the gate, and takes from the request
// any claim on the engine's own queue that k does not allow.
//
// An objective names a priority. vLLM's number counts steps back from there, so
// that its default of zero changes nothing.
func (k *key) priority(objectives map[string]int, h http.Header, p payload) int {
	priority, named := objectives[cmp.Or(h.Get(objectiveHeader), h.Get(oldObjectiveHeader))]
	if !named {
		priority = k.Priority
	}
	steps, ok := k.steps(string(p.Text("priority")))
	if !ok {
		p.Set("priority", []byte("0"))
	}
	if text := h.Get(priorityHeader); text != "" {
		if n, ok := k.steps(text); ok {
			steps = n // as in vLLM, the header wins
		} else {
			h.Del(priorityHeader)
		}
	}
	if k.MayRaisePriority {
		return priority - steps
	}
	return min(priority, k.Priority) - steps
}

// steps reads a priority in vLLM's sense, and reports whether the engine may see
// it. The engine reads more spellings than a plain integer, and any might be negative.
func (k *key) steps(text string) (n int, allowed bool) {
	if text == "" {
		return 0, true
	}
	n, err := strconv.Atoi(text)
	if !k.MayRaisePriority && (n < 0 || errors.Is(err, strconv.ErrSyntax)) {
		return 0, false
	}
	return min(max(n, -maxSteps), maxSteps), true
}

// tenant returns the key's name, followed by its user's if it has one.
func (k *key) tenant(h http.Header) string {
	var user string
	if k.MayNameTenant {
		user = cmp.Or(h.Get(fairnessHeader), h.Get(oldFairnessHeader))
	}
	if user == "" && k.TenantHeader != "" {
		user = h.Get(k.TenantHeader)
	}
	if len(user) > maxUser || strings.ContainsFunc(user, func(r rune) bool { return r < ' ' || r > '~' }) {
		digest := sha256.Sum256([]byte(user))
		user = hex.EncodeToString(digest[:16])
	}
	if user == "" || k.Name == "" {
		return cmp.Or(user, k.Name)
	}
	return k.Name + "/" + user
}

// pin holds the request to the worker that it names.
func (c *call) pin() error {
	if c.model.Spec.Dynamo != nil {
		if err := c.key.confine(c.out.Header, c.payload); err != nil {
			return err
		}
	}
	if !c.key.MayPinWorker {
		return c.key.unpin(c.out.Header, c.payload)
	}
	asked := c.out.Header.Get(workerHeader)
	if asked == "" || c.resumes {
		return nil
	}
	var names []string
	for _, route := range c.model.Routes.Serving {
		name := route.Attempt.Worker.String()
		if name == asked {
			c.request.Pin = route.Attempt
			return nil
		}
		names = append(names, name)
	}
	return problemf(http.StatusNotFound, "worker_not_found", "%s names %.200q, but the ready workers of %q are: %s",
		workerHeader, asked, c.model.Spec.Name, cmp.Or(strings.Join(names, ", "), "none"))
}

// unpin sees to it that a request does not choose where it runs.
func (k *key) unpin(h http.Header, p payload) error {
	h.Del(rankHeader)
	var asked string
	if h.Get(workerHeader) != "" {
		asked = workerHeader
	}
	for _, name := range transferFields {
		if len(bytes.Trim(p.Text(name), "{} \t\r\n")) > 0 {
			asked = name
		}
	}
	if extra := p.Text("vllm_xargs"); len(extra) > 0 { // the engine looks for them there too
		err := jsonscan.Members(extra, func(name []byte, _ jsonscan.Span) {
			if slices.Contains(transferFields, string(name)) {
				asked = "vllm_xargs." + string(name)
			}
		})
		if err != nil {
			return unreadable("cannot read vllm_xargs as JSON", err)
		}
	}
	if asked != "" {
		return k.mayNotPin(asked)
	}
	return nil
}

func (k *key) mayNotPin(by string) error {
	return forbidden(`the key %q may not choose a worker; leave out %s, or add "worker" to the key's allow list`, k.Name, by)
}
