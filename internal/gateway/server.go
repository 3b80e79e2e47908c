package gateway

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"
)

const (
	headerTimeout  = 10 * time.Second
	maxHeaderBytes = 64 << 10
	maxStreams     = 4096 // on one HTTP/2 connection, which may be all that a client opens

	// Longer than clients keep an idle connection (90 s in Go), so that they close it first.
	clientIdle = 2 * time.Minute
)

// newServer returns a server for the gateway. It has no limit on a whole request
// or reply, since an answer may take any time; the handler limits stalls.
func (g *Gateway) newServer() *http.Server {
	return &http.Server{
		Handler:           g,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       clientIdle,
		MaxHeaderBytes:    maxHeaderBytes,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams,
			WriteByteTimeout:     writeStall, // a stream's own deadline cannot be acted on while its connection is stuck
		},
		ConnState: refuseSlowHeaders,
		ErrorLog:  slog.NewLogLogger(g.log.Handler(), slog.LevelWarn),
	}
}

// refuseSlowHeaders tells a client that its headers took too long, where
// net/http would hang up without a word. A connection turns active once the
// server has stopped reading headers, and its deadline has passed only if that
// is why it stopped.
func refuseSlowHeaders(conn net.Conn, state http.ConnState) {
	if state != http.StateActive || !readExpired(conn) {
		return
	}
	p := problemf(http.StatusRequestTimeout, "slow_headers", "the request's headers did not arrive within %v", headerTimeout)
	body := p.encode(chat)
	reply := http.Response{
		StatusCode: p.status, ProtoMajor: 1, ProtoMinor: 1, Close: true,
		Header: http.Header{"Content-Type": {jsonType}},
		Body:   io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}
	_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
	_ = reply.Write(conn) // the client is dropped whether or not it hears
	_ = conn.Close()
}

func readExpired(conn net.Conn) bool {
	if secure, ok := conn.(*tls.Conn); ok && secure.ConnectionState().NegotiatedProtocol != "h2" {
		conn = secure.NetConn()
	}
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	return err == nil && errors.Is(raw.Read(func(uintptr) bool { return true }), os.ErrDeadlineExceeded)
}
