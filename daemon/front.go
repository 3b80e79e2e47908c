package daemon

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"launcherd/internal/api"
	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway"
)

// drainLimit is how long accepted requests may go on once the daemon is told to stop.
const drainLimit = time.Minute

// A front is the gateway on its listeners.
type front struct {
	*gateway.Gateway
	config    *config.Config
	listeners []net.Listener
	server    *http.Server
	reloading sync.Mutex // so that the keys that were read last are those in force
}

func newFront(c *config.Config, listeners []net.Listener, registry *prometheus.Registry, log *slog.Logger) (f *front, err error) {
	f = &front{Gateway: gateway.New(gateway.Options{MaxBody: c.Gateway.MaxBody, Registry: registry, Log: log}), config: c, listeners: listeners}
	f.SetAccess(c.Access)
	if f.server = f.Server(); c.Gateway.TLSCert != "" {
		f.server.TLSConfig, err = gateway.TLS(c.Gateway.TLSCert, c.Gateway.TLSKey, log)
	}
	return f, err
}

// secure reports whether a listener speaks TLS. A Unix socket has no need to.
func (f *front) secure(l net.Listener) bool {
	return f.config.Gateway.TLSCert != "" && l.Addr().Network() == "tcp"
}

func (f *front) serve(l net.Listener) error {
	if f.secure(l) {
		return f.server.ServeTLS(gateway.Listener(l), "", "")
	}
	return f.server.Serve(gateway.Listener(l))
}

func (f *front) endpoints() []string {
	var endpoints []string
	for _, l := range f.listeners {
		endpoints = append(endpoints, api.Endpoint(fleet.Address{Network: l.Addr().Network(), Addr: l.Addr().String()}, f.secure(l)))
	}
	return endpoints
}

// ReloadKeys takes up the keys that the configuration has now.
func (f *front) ReloadKeys() error {
	if f.config.Path == "" {
		return errors.New("this launcherd was started without a configuration file of its own, so it keeps the keys that it has")
	}
	f.reloading.Lock()
	defer f.reloading.Unlock()
	access, err := config.LoadAccess(f.config.Path)
	if err != nil {
		return err
	}
	// The file may have been made safe for other listeners than those that are open.
	if len(access.Keys) == 0 && len(f.KeyUsage()) > 0 && slices.ContainsFunc(f.listeners, beyondLoopback) {
		return errors.New("that would leave no key on a gateway that listens beyond loopback: add another, or start launcherd anew")
	}
	f.SetAccess(access)
	return nil
}

func beyondLoopback(l net.Listener) bool {
	addr, ok := l.Addr().(*net.TCPAddr)
	return ok && !addr.IP.IsLoopback()
}

// drain stops accepting requests and lets the accepted ones end. When time is
// up, those that still wait are refused, and the others are cut off.
func (f *front) drain(hurry <-chan struct{}, refuseWaiters func()) {
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		_ = f.server.Shutdown(context.Background())
	}()
	select {
	case <-drained:
	case <-hurry:
	case <-time.After(drainLimit):
	}
	refuseWaiters()
	select {
	case <-drained:
	case <-time.After(250 * time.Millisecond): // for the refusals to be written
	}
	f.server.Close()
}
