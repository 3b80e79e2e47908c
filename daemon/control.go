package daemon

import (
	"errors"
	"net"
	"net/http"
	"sync"

	"launcherd/internal/api"
	"launcherd/internal/fleet"
	"launcherd/internal/overlap"
)

// A control is the control interface on its socket.
type control struct {
	sockets  sockets        // of one
	occupied sync.WaitGroup // the accepting loop and each connection
}

func (c *control) serve(s *api.Server, fail func(error)) {
	server := s.HTTP()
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
				fail(cannotListen(l, err))
			}
		})
	}
}

// allTraffic is the traffic as an operator should see it: with the requests that earlier daemons still have.
type allTraffic struct {
	*traffic
	others *overlap.Daemons
}

func (t allTraffic) Usage(model string) fleet.Usage {
	return t.others.Total(model, t.traffic.Usage(model))
}
