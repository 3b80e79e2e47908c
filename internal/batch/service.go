package batch

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"launcherd/internal/api"
	"launcherd/internal/fleet"
)

const (
	lookEvery = 250 * time.Millisecond // as often as the window can change
	patience  = 2 * time.Minute        // with a daemon or a model that is down

	maxOutstanding = 16384
	maxFailedStart = 3
)

// A Service is the launcher that answers a run.
type Service struct {
	Status func(context.Context) (api.Status, error)
	Key    string
	Shared bool // others use it too, and go first

	transport http.RoundTripper // for tests
}

// An outlook is what a launcher's status means for a run.
type outlook struct {
	endpoint string
	room     int    // for requests outstanding
	waiting  string // why nothing can be served for now
	down     error  // why nothing will be, unless somebody acts
	changed  error  // a name now stands for another model
}

func (s Service) look(ctx context.Context, models []Choice) outlook {
	status, err := s.Status(ctx)
	if err != nil {
		return outlook{waiting: "waiting for launcherd", down: err}
	}
	return judge(status, models)
}

func judge(status api.Status, models []Choice) (o outlook) {
	o.endpoint = status.Endpoints[max(0, slices.IndexFunc(status.Endpoints, func(e string) bool { return strings.HasPrefix(e, "unix:") }))]
	for _, m := range Models(models) {
		i := slices.IndexFunc(status.Models, func(now api.Model) bool { return now.Name == m.Name })
		if i < 0 {
			o.waiting, o.down = "waiting for "+m.Name, fmt.Errorf("launcherd no longer has the model %s", m.Name)
			continue
		}
		if status.Models[i].Source != m.Source {
			o.changed = fmt.Errorf("stopped, because %s has been changed from %s to %s", m.Name, m.Source, status.Models[i].Source)
		}
		m = status.Models[i]
		if o.room += room(m); m.State != "ready" && m.State != "degraded" {
			o.waiting = fmt.Sprintf("%s is %s", m.Name, m.State)
			if len(m.Workers) > 0 && m.Workers[0].Detail != "" {
				o.waiting += ": " + m.Workers[0].Detail
			}
			o.down = errors.Join(o.down, Down(m))
		}
	}
	o.room = min(o.room, maxOutstanding)
	return o
}

// room is a little more than the model's window, so that its gate always has a
// row waiting, both to fill the next free place and as the sign that the window
// could grow. A wide window that the run is too slow to fill earns it no more connections.
func room(m api.Model) int {
	useful := min(m.Window, max(256, 2*m.InFlight))
	return useful + useful/4 + 8
}

// Down says why a model will not serve unless somebody acts, or returns nil.
func Down(m api.Model) error {
	hopeful := func(w api.Worker) bool {
		return w.FailedStarts < maxFailedStart && (w.State != fleet.Failed || !w.RetryAt.IsZero())
	}
	switch hopeless, some := m.Wanting(hopeful); {
	case m.State == "stopped" || m.State == "stopping":
		return fmt.Errorf("%s has been stopped", m.Name)
	case some:
		return fmt.Errorf("%s does not start: %s", m.Name, hopeless.Error)
	}
	return nil
}

// watch sends outlooks until ctx ends, or returns why the service has been down for too long.
func (s Service) watch(ctx context.Context, models []Choice, outlooks chan<- outlook) error {
	for up, tick := time.Now(), time.Tick(lookEvery); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return nil
		}
		o := s.look(ctx, models)
		switch {
		case o.changed != nil:
			return o.changed
		case o.down == nil:
			up = time.Now()
		case time.Since(up) > patience:
			return fmt.Errorf("gave up after waiting for %v: %w", patience, o.down)
		}
		select {
		case outlooks <- o:
		case <-ctx.Done():
		}
	}
}
