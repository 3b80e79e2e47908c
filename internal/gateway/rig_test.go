package gateway_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/tidwall/gjson"

	"launcherd/admission"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway"
)

const (
	chatPath = "/v1/chat/completions"
	hello    = `{"model":"m","messages":[{"role":"user","content":"hello"}]}`
	token    = `data: {"choices":[{"index":0,"delta":{"content":"a"}}]}` + "\n\n"
	done     = "data: [DONE]\n\n"
)

// A rig is a gateway with real gates, seen only from its clients and its workers.
type rig struct {
	t        testing.TB
	pipes    *pipes // nil for real sockets
	gateway  *gateway.Gateway
	registry *prometheus.Registry
	address  fleet.Address
	client   *http.Client
	models   []gateway.Model
	limits   fleet.Limits // for the next model
}

// An option changes the gateway's limits, which are otherwise the defaults.
type option func(*gateway.Gateway)

func onSockets(t testing.TB, options ...option) *rig { return newRig(t, nil, options) }

// inVirtualTime runs test on a rig whose connections are pipes.
func inVirtualTime(t *testing.T, test func(*testing.T, *rig), options ...option) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // for whatever lingers on a closed connection
		test(t, newRig(t, new(pipes), options))
	})
}

func newRig(t testing.TB, p *pipes, options []option) *rig {
	r := &rig{t: t, pipes: p, registry: prometheus.NewPedanticRegistry()}
	r.limits = fleet.Limits{MaxWaiting: 8, QueueRequests: 10_000, QueueBytes: 1 << 30, QueueWait: 10 * time.Minute}
	o := gateway.Options{Registry: r.registry}
	if p != nil {
		o.Dial = p.dial
	}
	r.gateway = gateway.New(o)
	for _, change := range options {
		change(r.gateway)
	}
	r.address = r.listen("tcp", r.gateway.Server())
	transport := &http.Transport{
		DialContext:           func(context.Context, string, string) (net.Conn, error) { return r.dial() },
		DisableCompression:    true,
		MaxIdleConnsPerHost:   64,
		ExpectContinueTimeout: time.Hour,
	}
	t.Cleanup(transport.CloseIdleConnections)
	r.client = &http.Client{Transport: transport}
	return r
}

func (r *rig) listen(network string, server *http.Server) fleet.Address {
	var l net.Listener
	var err error
	switch {
	case r.pipes != nil:
		l = r.pipes.listen()
	case network == "unix":
		l, err = net.Listen(network, "@"+rand.Text())
	default:
		l, err = net.Listen(network, "127.0.0.1:0")
	}
	expect.OK(r.t, err)
	go server.Serve(l) //nolint:errcheck // always that it was closed
	r.t.Cleanup(func() { server.Close() })
	return fleet.Address{Network: l.Addr().Network(), Addr: l.Addr().String()}
}

func (r *rig) dial() (net.Conn, error) {
	if r.pipes != nil {
		return r.pipes.dial(context.Background(), "", r.address.Addr)
	}
	return net.Dial(r.address.Network, r.address.Addr)
}

// serve adds the model "m", alias "chat". Its first request goes to the first worker.
func (r *rig) serve(workers ...*worker) *admission.Gate {
	return r.add(fleet.Model{Name: "m", Source: "org/m", Aliases: []string{"chat"}}, routesTo(workers...))
}

func (r *rig) add(spec fleet.Model, routes fleet.Routes) *admission.Gate {
	gate := admission.New(r.limits)
	r.t.Cleanup(gate.Close)
	r.models = append(r.models, gateway.Model{Spec: spec, Gate: gate})
	r.route(len(r.models)-1, routes)
	return gate
}

func (r *rig) route(model int, routes fleet.Routes) {
	r.models[model].Routes = routes
	r.models[model].Gate.SetRoutes(routes)
	r.gateway.SetModels(r.models)
}

func routesTo(workers ...*worker) (routes fleet.Routes) {
	for i, w := range workers {
		attempt := fleet.Attempt{Worker: fleet.WorkerID{Model: "m", Replica: i}, Number: 1}
		routes.Serving = append(routes.Serving, fleet.Route{Attempt: attempt, Address: w.address, Slots: 1024})
	}
	return routes
}

// request makes a request with headers given as name, value, name, value.
func (r *rig) request(ctx context.Context, method, path, body string, headers ...string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, "http://gateway"+path, strings.NewReader(body))
	expect.OK(r.t, err)
	req.Header.Set("Content-Type", "application/json")
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	return req
}

// A reply is all that a client got. Err is set if it did not end properly.
type reply struct {
	status int
	header http.Header
	body   string
	err    error
}

func collect(response *http.Response, err error) reply {
	if err != nil {
		return reply{err: err}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, string(body), err}
}

func (r *rig) do(req *http.Request) reply {
	return collect(r.client.Do(req))
}

func (r *rig) post(path, body string, headers ...string) reply {
	return r.do(r.request(r.t.Context(), http.MethodPost, path, body, headers...))
}

func (r *rig) get(path string) reply { return r.do(r.request(r.t.Context(), http.MethodGet, path, "")) }

// start posts a chat request in the background.
func (r *rig) start(ctx context.Context, body string, headers ...string) <-chan reply {
	result := make(chan reply, 1)
	req := r.request(ctx, http.MethodPost, chatPath, body, headers...)
	go func() { result <- r.do(req) }()
	return result
}

// raw opens a connection and writes text to it.
func (r *rig) raw(text string) net.Conn {
	conn, err := r.dial()
	expect.OK(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	send(conn, text)
	return conn
}

func head(length int) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: gateway\r\nContent-Length: %d\r\n\r\n", chatPath, length)
}

func readReply(r io.Reader) reply {
	return collect(http.ReadResponse(bufio.NewReader(r), nil))
}

func (got reply) json(path string) string { return gjson.Get(got.body, path).String() }

// is checks for a whole reply with the given status.
func (got reply) is(t testing.TB, status int) reply {
	t.Helper()
	if got.err != nil || got.status != status {
		t.Fatalf("got %d %.300q (%v), want %d", got.status, got.body, got.err, status)
	}
	return got
}

// refuses checks for an OpenAI error object that mentions some words.
func (got reply) refuses(t testing.TB, status int, words string) reply {
	t.Helper()
	got.is(t, status)
	if !strings.Contains(got.json("error.message"), words) || got.json("error.type") == "" || got.header.Get("Content-Type") != "application/json" {
		t.Fatalf("got %s %.300q, want an error object that mentions %q", got.header.Get("Content-Type"), got.body, words)
	}
	return got
}

// metric returns one series from /metrics, or -1 if it is not there.
func (r *rig) metric(series string) float64 {
	for line := range strings.Lines(r.get("/metrics").body) {
		if value, ok := strings.CutPrefix(line, "launcherd_"+series+" "); ok {
			n, err := strconv.ParseFloat(strings.TrimSpace(value), 64)
			expect.OK(r.t, err)
			return n
		}
	}
	return -1
}

// reaches waits for a series to have a value, since a request is counted after its reply.
func (r *rig) reaches(series string, want float64) {
	r.t.Helper()
	if !eventually(func() bool { return r.metric(series) == want }) {
		r.t.Fatalf("%s is %v, want %v", series, r.metric(series), want)
	}
}

func eventually(holds func() bool) bool {
	deadline := time.Now().Add(20 * time.Second)
	for tick := time.Tick(2 * time.Millisecond); !holds(); <-tick {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.500q, want %.500q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}
