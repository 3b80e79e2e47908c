package gateway

import (
	"net/http"
	"slices"
	"strings"
)

const exposedHeaders = "Retry-After, X-Should-Retry, " + requestIDHeader + ", " + workerHeader + ", " + droppedHeader

// preflightRoute stands for any path, so that a page can go on to read even a 404.
var preflightRoute = &route{path: "preflight", own: (*call).preflight, open: true}

// allowOrigin lets a page read the reply if its origin is listed.
func (a *access) allowOrigin(reply http.Header, r *http.Request) {
	if len(a.origins) == 0 {
		return
	}
	reply.Set("Vary", "Origin")
	origin := r.Header.Get("Origin")
	if origin != "" && slices.ContainsFunc(a.origins, func(listed string) bool { return listed == "*" || strings.EqualFold(listed, origin) }) {
		reply.Set("Access-Control-Allow-Origin", origin)
		reply.Set("Access-Control-Expose-Headers", exposedHeaders)
	}
}

func isPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != ""
}

// preflight needs no key, since a browser sends none. It allows whatever headers
// are asked for, because every SDK has some of its own.
func (c *call) preflight() error {
	reply := c.client.w.Header()
	if reply.Get("Access-Control-Allow-Origin") == "" {
		return forbidden("the origin %.200q may not call this server; add it to gateway.cors_origins", c.r.Header.Get("Origin"))
	}
	reply.Add("Vary", "Access-Control-Request-Headers")
	reply["Access-Control-Allow-Headers"] = c.r.Header["Access-Control-Request-Headers"]
	reply.Set("Access-Control-Allow-Methods", "GET, HEAD, POST")
	reply.Set("Access-Control-Max-Age", "600")
	c.client.writeHeader(http.StatusNoContent)
	return nil
}
