package api

import (
	"context"
	"net/http"
	"time"

	"launcherd/internal/trend"
)

// trendSpan is more than a terminal is wide, at a point to a column.
const trendSpan = 3 * time.Minute

func (s *Server) trends(peer, none) (map[string][]trend.Point, error) {
	return s.Trends.After(time.Now().Add(-trendSpan)), nil
}

// Trends returns the last minutes of each model's load.
func (c *Client) Trends(ctx context.Context) (map[string][]trend.Point, error) {
	return call[map[string][]trend.Point](ctx, c, http.MethodGet, "trends", nil)
}
