package gateway

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/gateway/internal/rawsock"
	"launcherd/internal/socket"
)

// A Door is the gateway on one listener.
//
// A door can be retired without losing a request, which http.Server's Shutdown
// cannot do: that closes idle connections, and a client may be writing to one.
// A retired door leaves them to their usual timeout. If one brings a request, it
// is passed to whoever listens on the address by then, and its client is told to
// connect anew.
type Door struct {
	gateway  *Gateway
	listener net.Listener
	server   *http.Server
	tls      atomic.Pointer[tls.Config]

	retired   atomic.Bool
	answering sync.RWMutex   // read-locked by each request that is served here
	occupied  sync.WaitGroup // the accepting loop and each connection
}

// Open serves on l, with TLS unless secure is nil. It calls failed if l breaks.
func (g *Gateway) Open(l net.Listener, secure *tls.Config, failed func(error)) *Door {
	d := &Door{gateway: g, listener: l, server: g.newServer()}
	d.SetTLS(secure)
	d.server.Handler = http.HandlerFunc(d.serve)
	d.server.ConnState = d.count
	d.occupied.Go(func() {
		if err := d.server.Serve(securing{rawsock.Listener(l), &d.tls}); !d.retired.Load() {
			failed(err)
		}
	})
	return d
}

// SetTLS changes what new connections speak.
func (d *Door) SetTLS(secure *tls.Config) { d.tls.Store(secure) }

type securing struct {
	net.Listener
	config *atomic.Pointer[tls.Config]
}

func (l securing) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if config := l.config.Load(); err == nil && config != nil {
		conn = tls.Server(conn, config)
	}
	return conn, err
}

func (d *Door) count(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		d.occupied.Add(1)
	case http.StateClosed:
		d.occupied.Done()
	default:
		refuseSlowHeaders(conn, state)
	}
}

func (d *Door) serve(w http.ResponseWriter, r *http.Request) {
	if d.retired.Load() || !d.answering.TryRLock() {
		d.passOn(w, r)
		return
	}
	defer d.answering.RUnlock()
	if r.TLS == nil && d.tls.Load() != nil { // the connection is older than the certificate
		w.Header().Set("Connection", "close")
	}
	d.gateway.ServeHTTP(w, r)
}

// passOn sends a request where its client would if it connected anew.
func (d *Door) passOn(w http.ResponseWriter, r *http.Request) {
	to := d.listener.Addr()
	if local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); ok {
		to = local
	}
	transport := socket.Client(fleet.Address{Network: to.Network(), Addr: to.String()}).Transport.(*http.Transport)
	transport.DisableKeepAlives = true
	transport.TLSClientConfig = &tls.Config{InsecureSkipVerify: true} // it is this host's own address, and no name is looked up
	proxy := httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: d.server.ErrorLog,
		Rewrite: func(p *httputil.ProxyRequest) {
			if p.Out.URL.Scheme, p.Out.URL.Host = "http", "launcherd"; r.TLS != nil {
				p.Out.URL.Scheme = "https"
			}
		},
		ModifyResponse: func(reply *http.Response) error {
			reply.Header.Set("Connection", "close") // which HTTP/2 turns into a GOAWAY
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, _ error) {
			c := &call{Gateway: d.gateway, client: newClient(w, r), r: r, arrived: time.Now(), route: unknownRoute}
			defer c.record()
			c.fail(problemf(http.StatusServiceUnavailable, "address_closed",
				"launcherd has been stopped or no longer serves on this address; connect anew").with("Connection", "close").retryAfter(time.Second))
		},
	}
	proxy.ServeHTTP(w, r)
}

// Retire closes the listener. No later request is served here.
func (d *Door) Retire() {
	d.retired.Store(true)
	d.listener.Close()
}

// AwaitAnswers returns once a retired door has answered every request that it took on itself.
func (d *Door) AwaitAnswers() {
	d.answering.Lock()
	defer d.answering.Unlock()
}

// AwaitEmpty returns once a retired door has no connection left.
func (d *Door) AwaitEmpty() { d.occupied.Wait() }

// Shutdown retires the door, closes its idle connections, and returns once the others have ended.
func (d *Door) Shutdown() {
	d.Retire()
	_ = d.server.Shutdown(context.Background())
}

// Close cuts off every connection.
func (d *Door) Close() {
	d.Retire()
	d.server.Close()
}
