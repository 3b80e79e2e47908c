package front

import (
	"errors"
	"net"
	"net/http"
	"sync"

	"launcherd/internal/systemd"
)

// A Control is the control socket.
type Control struct {
	service  *systemd.Manager
	fail     func(error)
	sockets  sockets        // of one
	occupied sync.WaitGroup // the accepting loop and each connection
}

// Serve has a server answer on it.
func (c *Control) Serve(server *http.Server) {
	server.SetKeepAlivesEnabled(false) // so that each call finds the daemon that is in charge by then
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			c.occupied.Add(1)
		case http.StateClosed, http.StateHijacked:
			c.occupied.Done()
		}
	}
	for _, l := range c.sockets {
		c.occupied.Go(func() {
			if err := server.Serve(l); !errors.Is(err, net.ErrClosed) {
				c.fail(cannotListen(l, err))
			}
		})
	}
}

// Close gives the socket up for good.
func (c *Control) Close() {
	c.sockets.forget(c.service)
	c.sockets.remove()
}

// Wait returns once a socket that has been retired has answered its last call.
func (c *Control) Wait() { c.occupied.Wait() }
