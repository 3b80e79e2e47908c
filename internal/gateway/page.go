package gateway

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"launcherd/internal/fleet"
)

const pagePath = fleet.PagePath

// A Page is the status page. The gateway decides who may see what of it.
type Page interface {
	// ServeFile sends one of its files, which tell nothing of the node, or reports that there is none of that name.
	ServeFile(w http.ResponseWriter, r *http.Request, name string) bool

	// Data returns what it shows to a caller who may use the given models, or with nil all of them.
	Data(r *http.Request, models []string) any
}

// pageRoute is open, since a browser has no key until the page has asked for one.
var pageRoute = &route{path: pagePath + "{file}", methods: look, own: (*call).pageFile, open: true}

// SetPage gives the gateway its status page. It must be called before any door opens.
func (g *Gateway) SetPage(p Page) { g.page = p }

// leadToPage redirects by a relative address, which stays under a reverse proxy's prefix.
func (c *call) leadToPage() error {
	c.client.w.Header().Set("Location", pagePath[1:])
	c.client.writeHeader(http.StatusFound)
	return nil
}

func (c *call) pageFile() error {
	c.client.limitWrite()
	if c.page == nil || !c.page.ServeFile(c.client.forHandler(), c.r, c.r.URL.EscapedPath()[len(pagePath):]) {
		return c.noPage()
	}
	return nil
}

func (c *call) pageData() error {
	if c.page == nil {
		return c.noPage()
	}
	c.client.w.Header().Set("Cache-Control", "no-store")
	c.client.w.Header().Set("X-Content-Type-Options", "nosniff")
	return c.client.writeJSON(http.StatusOK, c.page.Data(c.r, c.key.Models))
}

func (c *call) noPage() error {
	return problemf(http.StatusNotFound, "unknown_route", "there is no route %.200q; the status page is at %s", c.r.URL.EscapedPath(), pagePath)
}

// FirstTokens returns how many of a model's streams have had a first token, and the sum of their seconds to it.
func (g *Gateway) FirstTokens(model string) fleet.Moments {
	var m dto.Metric
	if t, ok := g.catalog.Load().targets[model]; ok {
		_ = t.model.metrics.firstToken.(prometheus.Metric).Write(&m) // a histogram's cannot fail
	}
	return fleet.Moments{N: float64(m.GetHistogram().GetSampleCount()), Sum: m.GetHistogram().GetSampleSum()}
}
