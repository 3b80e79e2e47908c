package gateway_test

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"sync"
)

// pipes is a network in memory, which virtual time can see blocked on.
type pipes struct{ listeners sync.Map }

type pipeListener struct {
	name   string
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (p *pipes) listen() net.Listener {
	l := &pipeListener{name: rand.Text(), conns: make(chan net.Conn), closed: make(chan struct{})}
	p.listeners.Store(l.name, l)
	return l
}

func (p *pipes) dial(_ context.Context, _, addr string) (net.Conn, error) {
	if found, ok := p.listeners.Load(addr); ok {
		near, far := net.Pipe()
		select {
		case found.(*pipeListener).conns <- far:
			return near, nil
		case <-found.(*pipeListener).closed:
		}
	}
	return nil, errors.New("connection refused")
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error   { l.once.Do(func() { close(l.closed) }); return nil }
func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "unix", Name: l.name} }
