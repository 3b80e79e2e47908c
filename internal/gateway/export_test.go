package gateway

import "net/http"

func (g *Gateway) Server() *http.Server { return g.newServer() }

// SetBounds replaces the bounds on all bodies, which otherwise follow from the limit on one.
func (g *Gateway) SetBounds(arriving, held int64) {
	g.intake.Store(newIntake(g.intake.Load().maxBody, arriving, held))
}
