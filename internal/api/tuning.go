package api

import (
	"context"
	"net/http"

	"launcherd/internal/tune/served"
)

// A Tuner follows the traffic of the models.
type Tuner interface {
	Served(model string) (served.Summary, error)
}

func (s *Server) routeTuner(mux *http.ServeMux) {
	route(mux, "POST /v1/tune/served", operators, func(_ peer, t Target) (served.Summary, error) { return s.Tuner.Served(t.Model) })
}

// Served describes the traffic that a model has lately served.
func (c *Client) Served(ctx context.Context, model string) (served.Summary, error) {
	return call[served.Summary](ctx, c, http.MethodPost, "tune/served", Target{Model: model})
}
