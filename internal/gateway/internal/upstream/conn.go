package upstream

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/gateway/internal/rawsock"
)

const (
	maxHead = 1 << 20

	// readBuffer holds a usual head and a short body. It is small because every open stream
	// has one, and larger reads pass it by.
	readBuffer = 1 << 10
)

var (
	errLongHead = fmt.Errorf("its reply's headers are over %d bytes", maxHead)

	heads = sync.Pool{New: func() any { return new([4 << 10]byte) }}
)

// A Request is written as it is, so its parts must be fit for the wire, as are
// those of a request that net/http has parsed.
type Request struct {
	Method, Path, Query string
	Header              http.Header // without Host or the body's framing
	Body                [][]byte
}

// A conn is a connection to a worker. Apart from close and cut, it belongs to one request at a time.
type conn struct {
	pool      *Pool
	to        fleet.Address
	socket    net.Conn
	reader    *bufio.Reader
	idleSince time.Time
	cut       atomic.Bool // the pool has closed it, so its request is not to be sent again

	told, heard bool  // some of the latest request has been sent; some of its reply has come
	allowance   int64 // bytes that may still be read
}

func newConn(p *Pool, to fleet.Address, socket net.Conn) *conn {
	c := &conn{pool: p, to: to, socket: socket}
	c.reader = bufio.NewReaderSize(c, readBuffer)
	return c
}

func (c *conn) Read(p []byte) (int, error) {
	if c.allowance <= 0 {
		return 0, errLongHead
	}
	n, err := c.socket.Read(p)
	c.heard, c.allowance = c.heard || n > 0, c.allowance-int64(n)
	return n, err
}

func (c *conn) close() {
	c.socket.Close()
	c.pool.closed(c)
}

// exchange sends a request and reads the head of its reply. On failure it closes the connection.
func (c *conn) exchange(ctx context.Context, r *Request) (*Reply, error) {
	c.heard = false
	detach := context.AfterFunc(ctx, c.close)
	unsent := c.write(r)
	head, err := c.readHead() //nolint:bodyclose // closing the body would wait for the rest of it
	if err != nil {
		detach()
		c.close()
		return nil, errors.Join(ctx.Err(), unsent, err)
	}
	// A worker may refuse a request and hang up without reading all of it. That is still its answer.
	return newReply(c, head, unsent == nil, detach), nil
}

func (c *conn) write(r *Request) error {
	head := heads.Get().(*[4 << 10]byte)
	defer heads.Put(head)
	n, err := rawsock.WriteAll(c.socket, append([][]byte{r.appendHead(head[:0])}, r.Body...))
	c.told = n > 0
	return err
}

func (r *Request) appendHead(b []byte) []byte {
	b = appendAll(b, r.Method, " ", r.Path)
	if r.Query != "" {
		b = appendAll(b, "?", strings.ReplaceAll(r.Query, " ", "%20")) // HTTP/2 lets a space through
	}
	b = append(b, " HTTP/1.1\r\nHost: localhost\r\n"...)
	for name, values := range r.Header {
		for _, value := range values {
			b = appendAll(b, name, ": ", value, "\r\n")
		}
	}
	if r.Method != http.MethodGet {
		size := 0
		for _, piece := range r.Body {
			size += len(piece)
		}
		b = appendAll(b, "Content-Length: ", strconv.Itoa(size), "\r\n")
	}
	return append(b, "\r\n"...)
}

func appendAll(b []byte, texts ...string) []byte {
	for _, text := range texts {
		b = append(b, text...)
	}
	return b
}

// readHead passes over interim replies, such as 100 Continue.
func (c *conn) readHead() (*http.Response, error) {
	c.allowance = maxHead
	for {
		head, err := http.ReadResponse(c.reader, nil)
		if err != nil || head.StatusCode >= http.StatusOK {
			c.allowance = math.MaxInt64
			return head, err
		}
	}
}
