package cli

import (
	"context"
	"crypto/rand"

	"launcherd/internal/config"
)

// A job is a private launcher that only the holder of its key can use.
type job struct {
	*private
	endpoint, key string
	model         string // the first, if there are several
}

// startJob returns once the job's models are ready.
func (a *app) startJob(ctx context.Context, adhoc config.Adhoc) (*job, error) {
	adhoc.Key = "sk-" + rand.Text()
	p, status, err := a.startPrivate(ctx, adhoc)
	if err != nil {
		return nil, err
	}
	return &job{private: p, endpoint: status.Endpoints[0], key: adhoc.Key, model: p.config.Models[0].Name}, nil
}
