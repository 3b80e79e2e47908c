package api

import (
	"context"
	"net/http"
	"time"

	"launcherd/internal/health"
)

// freshLimit is how long an uncordon waits for new readings. It is within what a hand-over waits for a call.
const freshLimit = 12 * time.Second

type cordonRequest struct {
	GPUs   []string `json:"gpus"`
	Reason string   `json:"reason,omitempty"`
}

func (s *Server) routeHealth(mux *http.ServeMux) {
	route(mux, "POST /v1/cordon", operators, func(_ peer, r cordonRequest) (health.Outcome, error) {
		return s.Health.Cordon(r.GPUs, r.Reason)
	})
	route(mux, "POST /v1/uncordon", operators, func(_ peer, r cordonRequest) (health.Outcome, error) {
		ctx, cancel := context.WithTimeout(context.Background(), freshLimit)
		defer cancel()
		return s.Health.Uncordon(ctx, r.GPUs)
	})
}

// Cordon has the workers leave some GPUs, and returns once that is under way.
func (c *Client) Cordon(ctx context.Context, gpus []string, reason string) (health.Outcome, error) {
	return call[health.Outcome](ctx, c, http.MethodPost, "cordon", cordonRequest{gpus, reason})
}

// Uncordon lifts the cordons of some GPUs, and those quarantines whose fault has gone.
func (c *Client) Uncordon(ctx context.Context, gpus []string) (health.Outcome, error) {
	return call[health.Outcome](ctx, c, http.MethodPost, "uncordon", cordonRequest{GPUs: gpus})
}
