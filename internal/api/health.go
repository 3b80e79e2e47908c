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
	Devices []string `json:"devices"`
	Reason  string   `json:"reason,omitempty"`
}

func (s *Server) routeHealth(mux *http.ServeMux) {
	route(mux, "POST /v1/cordon", operators, func(_ peer, r cordonRequest) (health.Outcome, error) {
		return s.Health.Cordon(r.Devices, r.Reason)
	})
	route(mux, "POST /v1/uncordon", operators, func(_ peer, r cordonRequest) (health.Outcome, error) {
		ctx, cancel := context.WithTimeout(context.Background(), freshLimit)
		defer cancel()
		return s.Health.Uncordon(ctx, r.Devices)
	})
}

// Cordon has the workers leave some devices, and returns once that is under way.
func (c *Client) Cordon(ctx context.Context, devices []string, reason string) (health.Outcome, error) {
	return call[health.Outcome](ctx, c, http.MethodPost, "cordon", cordonRequest{devices, reason})
}

// Uncordon lifts the cordons of some devices, and those quarantines whose fault has gone.
func (c *Client) Uncordon(ctx context.Context, devices []string) (health.Outcome, error) {
	return call[health.Outcome](ctx, c, http.MethodPost, "uncordon", cordonRequest{Devices: devices})
}
