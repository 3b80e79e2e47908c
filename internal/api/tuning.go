package api

import (
	"context"
	"net/http"

	"launcherd/internal/fleet"
	"launcherd/internal/tune/policy"
	"launcherd/internal/tune/served"
)

// A Tuner follows the traffic of the models.
type Tuner interface {
	Served(model string) (served.Summary, error)
	Advise(model string) (policy.Advice, error)
}

func (s *Server) routeTuner(mux *http.ServeMux) {
	route(mux, "POST /v1/tune/served", operators, func(_ peer, t Target) (served.Summary, error) { return s.Tuner.Served(t.Model) })
	route(mux, "POST /v1/tune/advise", operators, func(_ peer, t Target) (policy.Advice, error) { return s.Tuner.Advise(t.Model) })
}

// drift says how a model's traffic differs from what its flags were tuned for, or returns "".
func (s *Server) drift(m fleet.ModelState) string {
	tuned := m.Layers.Tuned
	if tuned == nil {
		return ""
	}
	summary, _ := s.Tuner.Served(m.Model.Name) // a model that has just gone has served nothing
	return summary.Drift(tuned.Workload.InputTokens, tuned.Workload.OutputTokens)
}

// Advise returns where a model's tuning policy has its knobs, or would have them.
func (c *Client) Advise(ctx context.Context, model string) (policy.Advice, error) {
	return call[policy.Advice](ctx, c, http.MethodPost, "tune/advise", Target{Model: model})
}

// Served describes the traffic that a model has lately served.
func (c *Client) Served(ctx context.Context, model string) (served.Summary, error) {
	return call[served.Summary](ctx, c, http.MethodPost, "tune/served", Target{Model: model})
}
