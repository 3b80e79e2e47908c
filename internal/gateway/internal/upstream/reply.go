package upstream

import (
	"errors"
	"io"
	"net"
	"net/http"

	"launcherd/internal/gateway/internal/rawsock"
)

// flowing is the read by which a stream is past the pause before its first token.
const flowing = 4

// A Reply is a worker's answer, and reads as its body. It must be closed, once.
type Reply struct {
	Status int
	Header http.Header

	body   io.Reader // nil if it is chunked
	early  []byte    // of the chunks, what came with the head
	socket net.Conn  // for the rest of them
	chunks chunks
	reads  int
	err    error // that reading has ended in

	conn     *conn
	reusable bool        // once the body has been read, the connection can take another request
	detach   func() bool // from the context; false if that has closed the connection
}

func newReply(c *conn, head *http.Response, sentAll bool, detach func() bool) *Reply {
	r := &Reply{Status: head.StatusCode, Header: head.Header, conn: c, reusable: sentAll && !head.Close, detach: detach}
	switch {
	case head.Body == http.NoBody:
		r.err = io.EOF
	case len(head.TransferEncoding) == 0:
		r.body = head.Body
	default: // net/http accepts no coding but chunked
		r.socket = c.socket
		r.early, _ = c.reader.Peek(c.reader.Buffered()) // neither can fail
		_, _ = c.reader.Discard(len(r.early))
	}
	return r
}

func (r *Reply) Read(p []byte) (n int, err error) {
	for n == 0 && len(p) > 0 && r.err == nil {
		if r.body != nil {
			n, r.err = r.body.Read(p)
		} else {
			n, r.err = r.readChunks(p)
		}
	}
	return n, r.err
}

func (r *Reply) readChunks(p []byte) (n int, err error) {
	if r.reads++; r.reads == flowing {
		rawsock.DelayAcks(r.socket)
	}
	if len(r.early) > 0 {
		n = copy(p, r.early)
		r.early = r.early[n:]
	} else if n, err = r.socket.Read(p); errors.Is(err, io.EOF) {
		return 0, io.ErrUnexpectedEOF
	} else if err != nil {
		return 0, err
	}
	return r.chunks.decode(p[:n])
}

// Close keeps the connection if the reply was read whole, and nothing came after
// it. Otherwise it hangs up, which stops the engine's work.
func (r *Reply) Close() {
	c := r.conn
	surplus := r.chunks.surplus || len(r.early) > 0 || c.reader.Buffered() > 0
	if r.detach() && errors.Is(r.err, io.EOF) && r.reusable && !surplus {
		c.pool.put(c)
	} else {
		c.close()
	}
}
