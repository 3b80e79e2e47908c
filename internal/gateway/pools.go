package gateway

import (
	"errors"
	"net/http"
	"slices"

	"launcherd/admission"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway/internal/jsonscan"
)

// A model with most_model_len has a short pool behind a gate of its own. Its long
// pool can take any request, so that is where every doubt and every refusal leads.

// errNotShort is any refusal by a short worker. Releases word a context that is too
// short in many ways, and a request that is wrong otherwise is cheap to refuse twice.
var errNotShort = errors.New("the short pool refuses the request")

// shortContext returns the least context among the short workers, or zero if none serves.
func shortContext(routes []fleet.Route) (least int) {
	for _, r := range routes {
		if r.Short > 0 && (least == 0 || r.Short < least) {
			least = r.Short
		}
	}
	return least
}

// usage returns what both of the model's gates hold.
func (m Model) usage() fleet.Usage {
	if m.Short == nil {
		return m.Gate.Usage()
	}
	return m.Gate.Usage().Plus(m.Short.Usage())
}

// admitToPool is admit for a model that has two.
func (c *call) admitToPool() (err error) {
	if c.short, err = c.choosePool(); err != nil {
		return err
	}
	if !c.short {
		return c.admitToLong()
	}
	if c.ticket, err = c.model.Short.Admit(c.r.Context(), c.request); c.shortIsGone(err) {
		return c.admitToLong()
	} else if err == nil {
		c.model.pools.short.Inc()
	}
	return err
}

func (c *call) choosePool() (short bool, err error) {
	body, isJSON := c.payload.(*jsonscan.Object)
	fits := isJSON && c.model.shortLen > 0 && c.route.prompt.Fits(body, c.model.shortLen)
	if pin := c.request.Pin; pin.Number != 0 {
		short = slices.ContainsFunc(c.model.Routes.Serving, func(r fleet.Route) bool { return r.Attempt == pin && r.Short > 0 })
		if short && !fits {
			return false, problemf(http.StatusBadRequest, "worker_too_short",
				"%s takes only text whose prompt and max_tokens come to %d tokens at most; name a worker of the long pool, or none", pin.Worker, c.model.shortLen)
		}
		return short, nil
	}
	// Room in the long pool is not left idle while short requests wait.
	return fits && (!isFull(c.model.Short) || isFull(c.model.Gate)), nil
}

func isFull(gate *admission.Gate) bool {
	u := gate.Usage()
	return u.Queued > 0 || u.InFlight >= u.Window
}

// mayLengthen reports whether the call is with a short worker, and free to leave it.
func (c *call) mayLengthen() bool { return c.short && c.request.Pin.Number == 0 }

// shortIsGone reports whether err is the short pool's word that it has no worker for the call.
func (c *call) shortIsGone(err error) bool {
	refusal, refused := errors.AsType[*admission.Refusal](err)
	return refused && c.mayLengthen() && refusal.Reason == admission.NoWorkers
}

// lengthen takes the call from a short worker that has refused it to the long pool.
func (c *call) lengthen() error {
	c.ticket.Release(admission.Abandoned)
	c.model.pools.lengthened.Inc()
	return c.admitToLong()
}

func (c *call) admitToLong() (err error) {
	defer c.keepAlive(nil)()
	c.short = false
	if c.ticket, err = c.model.Gate.Admit(c.r.Context(), c.request); err == nil {
		c.model.pools.long.Inc()
	}
	return err
}
