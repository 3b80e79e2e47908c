package gateway

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"
)

const (
	readStall   = 30 * time.Second // for a body to send nothing, or to fall behind minBodyRate
	minBodyRate = 1000             // bytes a second
	writeStall  = 60 * time.Second // for a client to take writeStep bytes
	writeStep   = 32 << 10
	writeSlack  = time.Second / 2 // by which a write's deadline may be late, so that few events need a new one
)

// A client is the near end of a call: its request body and its reply, each with
// a limit on stalling. Errors from setting deadlines are dropped, since the next
// read or write meets the same closed connection.
type client struct {
	w       http.ResponseWriter
	r       *http.Request
	control *http.ResponseController

	unread bool      // some of the request body has yet to be read
	due    time.Time // when the body falls too far behind
	cutoff time.Time // the write deadline; zero for none
	status int       // zero until the reply's headers are written
	lost   bool      // a write has failed
}

func newClient(w http.ResponseWriter, r *http.Request) *client {
	c := &client{w: w, r: r, control: http.NewResponseController(w), unread: r.ContentLength != 0}
	if c.unread {
		// This also bounds net/http, which reads on in a body that the handler left.
		c.due = time.Now().Add(readStall)
		_ = c.control.SetReadDeadline(c.due)
	}
	return c
}

// Read reads the request body.
func (c *client) Read(p []byte) (int, error) {
	n, err := c.r.Body.Read(p)
	switch err {
	case nil:
		now := time.Now()
		credit := c.due.Sub(now) + time.Duration(n)*time.Second/minBodyRate
		c.due = now.Add(min(credit, readStall))
		_ = c.control.SetReadDeadline(c.due)
	case io.EOF:
		c.unread = false
		_ = c.control.SetReadDeadline(time.Time{})
	}
	return n, err
}

// gone reports whether there is nobody left to answer. A body that stalled
// cancels the request's context too, but its sender may still be listening.
func (c *client) gone() bool { return c.lost || !c.unread && c.r.Context().Err() != nil }

func (c *client) writeHeader(status int) {
	if c.unread && c.r.ProtoMajor == 1 {
		c.w.Header().Set("Connection", "close") // or net/http would wait for the body before replying
	}
	c.status = status
	c.w.WriteHeader(status)
}

// write sends p at once. It holds nothing back, so a slow client slows the engine's connection.
func (c *client) write(p []byte) error {
	for step := range slices.Chunk(p, writeStep) {
		c.limitWrite()
		_, err := c.w.Write(step)
		if err == nil {
			err = c.control.Flush()
		}
		if err != nil {
			c.lost = true
			return err
		}
	}
	// The wait for the engine is no stall of the client's. HTTP/1 minds a deadline only
	// while it writes, but HTTP/2 would reset the stream.
	if c.r.ProtoMajor > 1 {
		c.cutoff = time.Time{}
		_ = c.control.SetWriteDeadline(c.cutoff)
	}
	return nil
}

func (c *client) limitWrite() {
	if c.cutoff.IsZero() || time.Until(c.cutoff) < writeStall {
		c.cutoff = time.Now().Add(writeStall + writeSlack)
		_ = c.control.SetWriteDeadline(c.cutoff)
	}
}

func (c *client) writeJSON(status int, v any) error {
	body := append(marshal(v), '\n')
	c.w.Header().Set("Content-Type", jsonType)
	c.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	c.writeHeader(status)
	return c.write(body)
}

// forHandler returns a writer for an http.Handler, through which the client still learns the status.
func (c *client) forHandler() http.ResponseWriter { return handlerWriter{c.w, c} }

type handlerWriter struct {
	http.ResponseWriter
	client *client
}

func (w handlerWriter) WriteHeader(status int) { w.client.writeHeader(status) }

func (w handlerWriter) Write(p []byte) (int, error) {
	if w.client.status == 0 {
		w.WriteHeader(http.StatusOK)
	}
	return w.ResponseWriter.Write(p)
}

// finish bounds what net/http writes after the handler has returned.
func (c *client) finish() { c.limitWrite() }

// abort drops the connection, so that what was sent cannot pass for a whole reply. It does not return.
func (c *client) abort() { panic(http.ErrAbortHandler) }
