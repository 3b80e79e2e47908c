package api

import (
	"context"
	"net/http"
)

// Leases are the GPUs that Slurm's jobs have been granted.
type Leases interface {
	// Heed reads the leases and acts on them. It fails unless the one that is named, if any, is among them.
	Heed(name string) error
}

type leaseNotice struct {
	Name string `json:"name,omitempty"`
}

func (s *Server) heedLeases(p peer, n leaseNotice) (Status, error) {
	if err := s.Leases.Heed(n.Name); err != nil {
		return Status{}, err
	}
	return s.status(p.trusted), nil
}

// HeedLeases has the daemon read Slurm's leases, which takes none. No worker
// will start on the GPUs of the named one, beyond those that the status shows there.
func (c *Client) HeedLeases(ctx context.Context, name string) (Status, error) {
	return call[Status](ctx, c, http.MethodPost, "leases", leaseNotice{name})
}
