// Package gateway serves every model on one OpenAI-compatible endpoint.
//
// It reads a request's body once, finds the model in it without decoding the
// rest, asks that model's gate for a worker, and relays bytes both ways. Nothing
// on that path waits for the launcher, a scrape or the disk.
//
// A request is a call, and call.go tells its story. In order:
//
//	door, server, tls         listeners and their connections
//	routes, keys, cors        what is asked for, and by whom; own and page need no worker
//	intake, payload, catalog  the body, its fields and its model
//	prepare, stage, standing  what the worker is sent, and the gate is told
//	pools, steer, stored      which gate, and which worker
//	relay, frontend, dialect  the worker's answer, or Dynamo's
//	ending, problem           the client's error, the metrics and the access log
package gateway

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"launcherd/admission"
	"launcherd/internal/accesslog"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway/internal/upstream"
)

// Options configures a Gateway. Each field has a default.
type Options struct {
	Registry *prometheus.Registry // takes the request metrics, and is served whole at /metrics
	Log      *slog.Logger

	// Total turns a gate's usage into what the gauges show, where other processes have requests for its model too.
	Total func(model string, own fleet.Usage) fleet.Usage

	// Targets answers Prometheus's discovery of the workers, or says why they are out of the asker's reach.
	Targets func(*http.Request) (any, error)

	// Dial connects to a worker.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
}

// A Model is what the gateway needs to serve one model.
type Model struct {
	Spec   fleet.Model
	Gate   *admission.Gate
	Short  *admission.Gate // of the short pool, where there is one; Gate then has the long
	Routes fleet.Routes    // for /v1/models and /ready; requests go where Gate says
	Router Router          // nil for none
}

// A Router has the last word on which worker takes a request.
type Router interface {
	// Needs says what a question should hold beyond the usual facts.
	Needs() fleet.Needs

	// Route always returns, within a deadline of its own: with one of
	// q.Candidates, a refusal whose status is 400 to 599, or the zero Answer.
	Route(ctx context.Context, q fleet.Question) fleet.Answer
}

// A Gateway is the http.Handler that clients talk to.
type Gateway struct {
	catalog   atomic.Pointer[catalog]
	access    atomic.Pointer[access]
	accounts  sync.Map // *account by key name, also of keys that have been removed
	intake    atomic.Pointer[intake]
	held      atomic.Int64                  // bytes of whole requests
	accessLog atomic.Pointer[accesslog.Log] // nil for none
	upstream  *upstream.Pool
	metrics   *metrics
	exporter  http.Handler
	targets   func(*http.Request) (any, error)
	page      Page // nil for none
	log       *slog.Logger
}

// New returns a gateway with no models.
func New(o Options) *Gateway {
	registry := cmp.Or(o.Registry, prometheus.NewRegistry())
	if o.Dial == nil {
		o.Dial = new(net.Dialer).DialContext
	}
	if o.Targets == nil {
		o.Targets = func(*http.Request) (any, error) { return []any{}, nil }
	}
	if o.Total == nil {
		o.Total = func(_ string, own fleet.Usage) fleet.Usage { return own }
	}
	g := &Gateway{
		upstream: &upstream.Pool{Dial: o.Dial},
		metrics:  newMetrics(registry),
		exporter: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		targets:  o.Targets,
		log:      cmp.Or(o.Log, slog.New(slog.DiscardHandler)),
	}
	g.SetMaxBody(0)
	g.catalog.Store(newCatalog(nil, g.metrics))
	g.access.Store(new(access))
	registry.MustRegister(gateCollector{&g.catalog, o.Total}, keyCollector{g})
	return g
}

// SetMaxBody changes the limit on a body, where zero is 64 MiB, and with it the bounds
// on all bodies. Those that are arriving keep the limits that they began with.
func (g *Gateway) SetMaxBody(limit int64) {
	limit = cmp.Or(limit, 64<<20)
	if old := g.intake.Load(); old == nil || limit != old.maxBody {
		arriving := max(1<<30, 4*limit)
		g.intake.Store(newIntake(limit, arriving, 4*arriving))
	}
}

// SetModels replaces what is served. Requests under way keep the gate they have.
func (g *Gateway) SetModels(models []Model) {
	next := newCatalog(models, g.metrics)
	for worker, address := range g.catalog.Swap(next).workers {
		if next.workers[worker] != address {
			g.upstream.Forget(address)
		}
	}
}

// Cut hangs up on a worker that has left the routes and will never answer. Its
// requests then go on as if it had died: they move, or end in an error.
func (g *Gateway) Cut(worker fleet.Address) { g.upstream.Cut(worker) }

func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &call{Gateway: g, client: newClient(w, r), r: r, arrived: time.Now()}
	defer c.record()
	defer c.dropBody()
	switch err := c.serve(); {
	case err == nil:
		c.client.finish()
	case c.client.gone():
		c.failure = cmp.Or(c.failure, clientLeft)
		c.client.abort()
	default:
		c.fail(err)
	}
}
