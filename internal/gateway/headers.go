package gateway

import (
	"crypto/rand"
	"net/http"
	"strings"
)

const (
	requestIDHeader = "X-Request-Id"
	maxRequestID    = 64
)

// requestIDs returns the ID that a call is recorded under, which is the caller's
// made short and plain, and one for the engine that no other request has.
func requestIDs(given string) (recorded, unique string) {
	random := rand.Text()
	if given == "" {
		return random, random
	}
	recorded = strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune("-.:", r) {
			return r
		}
		return '_'
	}, given[:min(len(given), maxRequestID)])
	return recorded, recorded + "-" + random
}

// copyRequestHeaders gives the engine all but the client's credentials and what
// describes the body as it was sent.
func copyRequestHeaders(to, from http.Header) {
	for name, values := range from {
		switch name {
		case "Authorization", "X-Api-Key", "Api-Key", "Cookie",
			"Content-Type", "Content-Length", "Content-Encoding", "Accept-Encoding", "Expect":
		default:
			if !hopByHop(name, from) {
				to[name] = values
			}
		}
	}
}

// copyReplyHeaders gives the client all but the engine's CORS headers, which
// allow every origin, and those that the gateway sets itself.
func copyReplyHeaders(to, from http.Header) {
	for name, values := range from {
		switch {
		case name == requestIDHeader, name == "Date", name == "Server", name == "Vary":
		case !strings.HasPrefix(name, "Access-Control-") && !hopByHop(name, from):
			to[name] = values
		}
	}
}

// hopByHop reports whether a header of h concerns only the connection that it came on.
func hopByHop(name string, h http.Header) bool {
	switch name {
	case "Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
		"Te", "Trailer", "Transfer-Encoding", "Upgrade":
		return true
	}
	for _, list := range h["Connection"] {
		for listed := range strings.SplitSeq(list, ",") {
			if strings.EqualFold(strings.TrimSpace(listed), name) {
				return true
			}
		}
	}
	return false
}
