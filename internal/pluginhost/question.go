package pluginhost

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"launcherd/internal/fleet"
	"launcherd/internal/pluginhost/wire"
)

const (
	// maxPrompt is some 780,000 tokens of text, and leaves a question within the
	// 4 MiB that a gRPC server takes by default. A larger prompt is left out.
	maxPrompt = 3 << 20

	maxHeaders  = 32
	maxResponse = 1 << 20
	maxMessage  = 1000 // of a refusal
	maxQuote    = 200  // of a plugin's words in an event
)

func needsOf(d *wire.DescribeResponse) (fleet.Needs, error) {
	if len(d.Headers) > maxHeaders {
		return fleet.Needs{}, fmt.Errorf("asks for %d headers: the limit is %d", len(d.Headers), maxHeaders)
	}
	needs := fleet.Needs{Prompt: d.Prompt}
	for _, name := range d.Headers {
		needs.Headers = append(needs.Headers, http.CanonicalHeaderKey(name))
	}
	return needs, nil
}

func requestOf(q fleet.Question) *wire.RouteRequest {
	r := &wire.RouteRequest{
		Id: valid(q.Request.ID), Model: q.Model, Stage: q.Stage, Key: q.Key, Tenant: valid(q.Request.Tenant),
		Priority: int64(q.Request.Priority), Route: valid(q.Request.Route), Headers: make(map[string]string, len(q.Headers)),
		Bytes: q.Request.Bytes, Tokens: int64(q.Request.Tokens), Sequences: int64(max(1, q.Request.Cost)),
	}
	for name, value := range q.Headers {
		r.Headers[name] = valid(value)
	}
	if len(q.Prompt) <= maxPrompt {
		r.Prompt = q.Prompt
	}
	byWorker := func(a, b fleet.Candidate) int { return a.Attempt.Worker.Compare(b.Attempt.Worker) }
	for _, c := range slices.SortedFunc(slices.Values(q.Candidates), byWorker) {
		r.Workers = append(r.Workers, &wire.Worker{
			Id: c.Attempt.Worker.String(), InFlight: int64(c.InFlight), Running: int64(c.Running), Waiting: int64(c.Waiting),
			KvUsage: c.KVUsage, Cached: c.Cached,
		})
	}
	return r
}

// valid makes a client's bytes fit a protobuf string, which must be UTF-8.
func valid(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// answerOf checks a plugin's response. Its words pass through clean.
func answerOf(r *wire.RouteResponse, candidates []fleet.Candidate, clean func(text string, limit int) string) (fleet.Answer, error) {
	switch d := r.Decision.(type) {
	case *wire.RouteResponse_Worker:
		i := slices.IndexFunc(candidates, func(c fleet.Candidate) bool { return c.Attempt.Worker.String() == d.Worker })
		if i < 0 {
			return fleet.Answer{}, fmt.Errorf("chose %q, which was not offered: it must pick from the workers that come with each request", clean(d.Worker, maxQuote))
		}
		return fleet.Answer{Worker: candidates[i].Attempt}, nil
	case *wire.RouteResponse_Refusal:
		status := d.Refusal.GetStatus()
		if status < 400 || status > 599 {
			return fleet.Answer{}, fmt.Errorf("refused a request with status %d: it must use one from 400 to 599", status)
		}
		return fleet.Answer{Status: int(status), Message: clean(d.Refusal.GetMessage(), maxMessage)}, nil
	}
	return fleet.Answer{}, nil
}
