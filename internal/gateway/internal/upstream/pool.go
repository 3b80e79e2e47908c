// Package upstream sends HTTP/1.1 requests to workers.
//
// A request is written and its reply read by the caller's own goroutine, where
// http.Transport has two more for each connection and a hand-off for each
// message. A reply's head is still parsed by net/http.
package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/gateway/internal/rawsock"
)

const (
	dialTimeout = 5 * time.Second
	maxIdle     = 3 * time.Second // vLLM closes an idle connection after 5 s
	sweepEvery  = maxIdle / 6
)

// ErrUnreachable marks a failure before any of a request was sent.
var ErrUnreachable = errors.New("cannot connect")

// A Pool keeps connections between requests. It is safe for concurrent use.
type Pool struct {
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)

	mu       sync.Mutex
	open     map[*conn]struct{}        // idle or not
	idle     map[fleet.Address][]*conn // the longest idle first
	sweeping bool                      // a sweep is due
}

// Send returns a worker's reply once its headers have come, and keeps no hold on
// the request. Until the reply is closed, the end of ctx closes its connection.
func (p *Pool) Send(ctx context.Context, to fleet.Address, r *Request) (*Reply, error) {
	var lost error
	if c := p.take(to); c != nil {
		reply, err := c.exchange(ctx, r)
		if err == nil || c.heard || ctx.Err() != nil || c.cut.Load() {
			return reply, err
		}
		// Either the worker closed the connection as idle just as it was taken, or it
		// has died, perhaps of this request. Only in the first case does it accept another.
		if c.told {
			lost = err
		}
	}
	c, err := p.connect(ctx, to)
	switch {
	case err == nil:
		return c.exchange(ctx, r)
	case lost != nil:
		return nil, lost
	}
	return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
}

// connect dials on a goroutine of its own. Dialling takes a deep stack, which the
// caller would keep for as long as its stream lasts.
func (p *Pool) connect(ctx context.Context, to fleet.Address) (*conn, error) {
	var socket net.Conn
	dialled := make(chan error)
	go func() {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		var err error
		socket, err = p.Dial(ctx, to.Network, to.Addr)
		dialled <- err
	}()
	if err := <-dialled; err != nil {
		return nil, err
	}
	c := newConn(p, to, rawsock.Wrap(socket))
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open == nil {
		p.open = map[*conn]struct{}{}
	}
	p.open[c] = struct{}{}
	return c, nil
}

func (p *Pool) closed(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.open, c)
}

// take returns the latest idle connection that is still sound, or nil.
func (p *Pool) take(to fleet.Address) *conn {
	for {
		c := p.pop(to)
		if c == nil || !rawsock.Spoiled(c.socket) {
			return c
		}
		c.close()
	}
}

func (p *Pool) pop(to fleet.Address) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := p.idle[to]
	last := len(idle) - 1
	if last < 0 {
		return nil
	}
	c := idle[last]
	p.idle[to] = slices.Delete(idle, last, last+1)
	return c
}

func (p *Pool) put(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle == nil {
		p.idle = map[fleet.Address][]*conn{}
	}
	c.idleSince = time.Now()
	p.idle[c.to] = append(p.idle[c.to], c)
	if !p.sweeping {
		p.sweeping = true
		time.AfterFunc(sweepEvery, p.sweep)
	}
}

// sweep closes the connections that would pass maxIdle before the next sweep.
func (p *Pool) sweep() {
	var old []*conn
	p.mu.Lock()
	for to, idle := range p.idle {
		n := slices.IndexFunc(idle, func(c *conn) bool { return time.Since(c.idleSince)+sweepEvery <= maxIdle })
		if n < 0 {
			old = append(old, idle...)
			delete(p.idle, to)
		} else {
			old = append(old, idle[:n]...)
			p.idle[to] = slices.Delete(idle, 0, n)
		}
	}
	if p.sweeping = len(p.idle) > 0; p.sweeping {
		time.AfterFunc(sweepEvery, p.sweep)
	}
	p.mu.Unlock()
	closeAll(old)
}

// Forget closes the idle connections to an address.
func (p *Pool) Forget(to fleet.Address) {
	p.mu.Lock()
	idle := p.idle[to]
	delete(p.idle, to)
	p.mu.Unlock()
	closeAll(idle)
}

// Cut closes every connection to an address, which fails the requests on them.
func (p *Pool) Cut(to fleet.Address) {
	var doomed []*conn
	p.mu.Lock()
	delete(p.idle, to)
	for c := range p.open {
		if c.to == to {
			c.cut.Store(true)
			doomed = append(doomed, c)
		}
	}
	p.mu.Unlock()
	closeAll(doomed)
}

func closeAll(conns []*conn) {
	for _, c := range conns {
		c.close()
	}
}
