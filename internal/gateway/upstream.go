package gateway

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"time"

	"launcherd/internal/fleet"
)

const (
	dialTimeout = 5 * time.Second
	workerIdle  = 3 * time.Second // vLLM closes an idle connection after 5 s
)

// errUnreachable marks a failure before any of a request was sent.
var errUnreachable = errors.New("cannot connect")

// An outbound is a request as a worker gets it.
type outbound struct {
	method, path, query string
	header              http.Header
	body                [][]byte
}

// An upstream talks to workers. The rest of the package knows only send and closeIdle.
type upstream struct {
	pooled, fresh *http.Transport
}

func newUpstream(dial func(ctx context.Context, network, addr string) (net.Conn, error)) *upstream {
	pooled := &http.Transport{
		DialContext: func(ctx context.Context, _, hostPort string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, dialTimeout)
			defer cancel()
			to := addressOf(hostPort)
			conn, err := dial(ctx, to.Network, to.Addr)
			if err != nil {
				return nil, fmt.Errorf("%w: %w", errUnreachable, err)
			}
			return conn, nil
		},
		MaxIdleConnsPerHost: math.MaxInt,
		IdleConnTimeout:     workerIdle,
		DisableCompression:  true,
	}
	fresh := pooled.Clone()
	fresh.DisableKeepAlives = true
	return &upstream{pooled, fresh}
}

// send returns a worker's reply once its headers have come, and keeps no hold on
// the request's body. The end of ctx closes the connection.
func (u *upstream) send(ctx context.Context, to fleet.Address, out outbound) (*http.Response, error) {
	reused := false
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { reused = info.Reused }}
	reply, err := u.pooled.RoundTrip(out.request(httptrace.WithClientTrace(ctx, trace), to))
	if err == nil || !reused || ctx.Err() != nil {
		return reply, err
	}
	// Either the worker closed the connection as idle just as it was taken, or it
	// has died, perhaps of this request. Only in the first case does it accept another.
	reply, again := u.fresh.RoundTrip(out.request(ctx, to))
	if errors.Is(again, errUnreachable) {
		return nil, err
	}
	return reply, again
}

func (u *upstream) closeIdle() { u.pooled.CloseIdleConnections() }

func (out outbound) request(ctx context.Context, to fleet.Address) *http.Request {
	r := &http.Request{
		Method: out.method,
		URL:    &url.URL{Scheme: "http", Host: hostOf(to), Path: out.path, RawQuery: out.query},
		Host:   "localhost",
		Header: out.header,
	}
	for _, piece := range out.body {
		r.ContentLength += int64(len(piece))
	}
	if r.ContentLength > 0 {
		pieces := net.Buffers(slices.Clone(out.body)) // which lets go of each piece as it is read
		r.Body = io.NopCloser(&pieces)
	}
	return r.WithContext(ctx)
}

// hostOf spells an address as a host name, which is what a transport pools by.
func hostOf(a fleet.Address) string { return a.Network + "." + hex.EncodeToString([]byte(a.Addr)) }

func addressOf(hostPort string) fleet.Address {
	network, encoded, _ := strings.Cut(strings.TrimSuffix(hostPort, ":80"), ".")
	addr, _ := hex.DecodeString(encoded) // hostOf wrote it
	return fleet.Address{Network: network, Addr: string(addr)}
}
