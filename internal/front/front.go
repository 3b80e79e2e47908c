// Package front is a daemon's listening sockets: the gateway's, and the control socket. It opens
// them, changes them under load, and keeps them open from one daemon to the next.
package front

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"launcherd/internal/accesslog"
	"launcherd/internal/api"
	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway"
	"launcherd/internal/socket"
	"launcherd/internal/systemd"
)

// LingerLimit is how long requests may go on behind a listener that has been handed over or dropped.
const LingerLimit = 10 * time.Minute

// A Front is the gateway on its listeners, and the control socket.
type Front struct {
	*gateway.Gateway
	Control Control

	service   *systemd.Manager
	log       *slog.Logger
	fail      func(error) // for a listener that breaks
	inherited sockets
	first     setup // from Prepare until Serve

	mu sync.Mutex // guards what follows, and puts changes in order
	setup
	closed bool
	doors  map[*socket.Shared]*gateway.Door // also of dropped listeners, until their connections end
}

// A setup is a configuration with all that the gateway needs for it, and could fail to get.
type setup struct {
	config    *config.Config
	sockets   sockets
	tls       *tls.Config
	accessLog *accesslog.Log
}

// New returns a front with the sockets that the service has inherited. It calls fail with a BrokenError if one breaks.
func New(o gateway.Options, service *systemd.Manager, fail func(error)) *Front {
	return &Front{
		Gateway: gateway.New(o), Control: Control{service: service, fail: fail},
		service: service, log: o.Log, fail: fail, inherited: inherit(service.Sockets, o.Log), doors: map[*socket.Shared]*gateway.Door{},
	}
}

// Configure takes up the addresses, the certificate, the access log, the limit on a body and the keys of c: all of them or none.
func (f *Front) Configure(c *config.Config) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return errors.New("launcherd is shutting down")
	}
	next, err := f.prepare(c, f.sockets)
	if err == nil {
		f.commit(next)
	}
	return err
}

// prepare opens those of c's listeners that are not among open. It changes nothing else.
func (f *Front) prepare(c *config.Config, open sockets) (s setup, err error) {
	if s.config = c; c.Gateway.TLSCert != "" {
		if s.tls, err = gateway.TLS(c.Gateway.TLSCert, c.Gateway.TLSKey, f.log); err != nil {
			return s, err
		}
	}
	if path := c.Gateway.AccessLog; f.config != nil && path == f.config.Gateway.AccessLog {
		s.accessLog = f.accessLog // so that a disk that has since failed bars no other change
	} else if path != "" {
		if s.accessLog, err = f.OpenAccessLog(path); err != nil {
			return s, err
		}
	}
	if s.sockets, err = open.open(c.Gateway.Listen...); err != nil {
		setting := "`gateway.listen`"
		if c.Path == "" {
			setting = "--listen"
		}
		return s, fmt.Errorf("cannot serve on %w; free that address, or choose another with %s", err, setting)
	}
	return s, nil
}

// commit serves on next. The caller holds the lock.
func (f *Front) commit(next setup) {
	dropped := f.sockets.without(next.sockets)
	dropped.forget(f.service)
	next.sockets.without(f.sockets).store(f.service, f.log)
	for name, l := range dropped { // first, since the new keys may not suit these
		f.drop(l, next.sockets[name] == nil)
	}
	f.SetAccess(next.config.Access)
	f.SetMaxBody(next.config.Gateway.MaxBody)
	f.SetAccessLog(next.accessLog)
	f.setup = next
	for _, l := range next.sockets {
		if door := f.doors[l]; door != nil {
			door.SetTLS(f.secure(l))
			continue
		}
		f.doors[l] = f.Open(l, f.secure(l), func(err error) { f.fail(cannotListen(l, err)) })
		f.log.Info("listening", "endpoint", f.endpoint(l))
	}
}

func (f *Front) drop(l *socket.Shared, unlink bool) {
	door := f.doors[l]
	if door.Retire(); unlink {
		l.Unlink()
	}
	f.log.Info("no longer listening", "endpoint", f.endpoint(l))
	go func() {
		defer time.AfterFunc(LingerLimit, door.Close).Stop()
		door.AwaitEmpty()
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.doors, l)
	}()
}

// secure returns the TLS that a listener speaks, if any. A Unix socket has no need to.
func (s setup) secure(l net.Listener) *tls.Config {
	if l.Addr().Network() != "tcp" {
		return nil
	}
	return s.tls
}

func (s setup) endpoint(l net.Listener) string {
	return api.Endpoint(fleet.Address{Network: l.Addr().Network(), Addr: l.Addr().String()}, s.secure(l) != nil)
}

// Endpoints returns the gateway's addresses, in the order of the configuration.
func (f *Front) Endpoints() (endpoints []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, name := range namesOf(f.config.Gateway.Listen...) {
		endpoints = append(endpoints, f.endpoint(f.sockets[name]))
	}
	return endpoints
}
