package gateway

import (
	"net/http"
	"strings"
)

// These are the routes that the gateway answers without a worker.

func (c *call) listModels() error {
	catalog := c.catalog.Load()
	cards := []any{}
	for _, id := range catalog.names(c.key) {
		cards = append(cards, catalog.targets[id].card(id))
	}
	return c.client.writeJSON(http.StatusOK, map[string]any{"object": "list", "data": cards})
}

func (c *call) showModel() error {
	id := strings.TrimPrefix(c.r.URL.Path, modelPrefix)
	if id == "" {
		return c.listModels()
	}
	t, err := c.catalog.Load().resolve(id, c.key)
	if err != nil {
		return err
	}
	return c.client.writeJSON(http.StatusOK, t.card(id))
}

func (c *call) health() error {
	return c.client.writeJSON(http.StatusOK, map[string]string{"status": "ok"})
}

func (c *call) ready() error {
	type state struct {
		Name    string `json:"name"`
		State   string `json:"state"`
		Workers int    `json:"workers"`
		Reason  string `json:"reason,omitempty"`
	}
	states, ready := []state{}, false
	for _, m := range c.catalog.Load().models {
		s := state{m.Spec.Name, "unavailable", len(m.Routes.Serving), m.Routes.Reason}
		switch {
		case s.Workers > 0, m.Routes.Coming && m.Spec.OnDemand: // or a balancer would never send the request that loads it
			s.State, s.Reason, ready = "ready", "", true
		case m.Routes.Coming:
			s.State = "starting"
		}
		if c.key.mayUse(m) {
			states = append(states, s)
		}
	}
	status := http.StatusOK
	if !ready {
		status = http.StatusServiceUnavailable
		c.client.w.Header().Set("Retry-After", "1")
	}
	return c.client.writeJSON(status, map[string]any{"ready": ready, "models": states})
}

func (c *call) maySeeAll() error {
	if c.key.Models != nil {
		return forbidden("%s tells of every model, and the key %q may use only some; use a key with no list of models", c.route.path, c.key.Name)
	}
	return nil
}

func (c *call) listTargets() error {
	if err := c.maySeeAll(); err != nil {
		return err
	}
	targets, err := c.targets(c.r)
	if err != nil {
		return problemf(http.StatusConflict, "out_of_reach", "%v", err)
	}
	return c.client.writeJSON(http.StatusOK, targets)
}

func (c *call) export() error {
	if err := c.maySeeAll(); err != nil {
		return err
	}
	c.client.limitWrite()
	c.exporter.ServeHTTP(c.client.forHandler(), c.r)
	return nil
}
