package gateway

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/semaphore"

	"launcherd/internal/gateway/internal/upstream"
)

const (
	firstBuffer = 16 << 10
	maxDecoders = 4
	zstdWindow  = 8 << 20 // the most that HTTP's zstd coding may use
)

// An intake reads request bodies into memory, within bounds.
type intake struct {
	maxBody  int64               // of one request, as sent and as decoded
	maxHeld  int64               // of all whole requests that await an answer, beyond what the queues may hold
	arriving *semaphore.Weighted // bytes of buffer held by bodies that are being read
	trusted  *semaphore.Weighted // the part of those that was set aside on a sender's word
	decoders chan struct{}       // holds one value for each decoder at work
}

func newIntake(maxBody, maxArriving, maxHeld int64) *intake {
	return &intake{
		maxBody: maxBody, maxHeld: maxHeld, decoders: make(chan struct{}, maxDecoders),
		arriving: semaphore.NewWeighted(maxArriving), trusted: semaphore.NewWeighted(maxArriving / 4),
	}
}

// A decoder undoes one Content-Encoding.
type decoder func(io.Reader) (io.ReadCloser, error)

func gunzip(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) }

func unzstd(r io.Reader) (io.ReadCloser, error) {
	d, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(zstdWindow))
	if err != nil {
		return nil, err
	}
	return d.IOReadCloser(), nil
}

var encodings = map[string]decoder{"": nil, "identity": nil, "gzip": gunzip, "x-gzip": gunzip, "zstd": unzstd}

// receive returns the client's body, decoded.
func (in *intake) receive(c *client) (*body, error) {
	encoding := strings.ToLower(strings.Join(c.r.Header["Content-Encoding"], ", "))
	decode, ok := encodings[encoding]
	if !ok {
		return nil, problemf(http.StatusUnsupportedMediaType, "unsupported_encoding",
			"cannot decode Content-Encoding %.50q; send gzip, zstd or a plain body", encoding).with("Accept-Encoding", "gzip, zstd")
	}
	if c.r.ContentLength > in.maxBody {
		return nil, in.tooLarge()
	}
	b, err := in.readAll(c, c.r.ContentLength)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, problemf(http.StatusRequestTimeout, "slow_body",
			"the request body stalled for %v, or came slower than %d bytes a second", readStall, minBodyRate)
	}
	if err != nil {
		return nil, unreadable("cannot read the request body", err)
	}
	if decode != nil {
		if b, err = in.decode(decode, b.bytes); err != nil {
			return nil, unreadable("cannot decode the request body as "+encoding, err)
		}
	}
	return b, nil
}

// decode works on a whole body, so that no slow sender holds a decoder's memory.
func (in *intake) decode(decode decoder, packed []byte) (*body, error) {
	if !in.arriving.TryAcquire(int64(cap(packed))) { // it is still arriving until it is decoded
		return nil, tooMany()
	}
	defer in.arriving.Release(int64(cap(packed)))
	in.decoders <- struct{}{}
	defer func() { <-in.decoders }()
	r, err := decode(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return in.readAll(r, -1)
}

// readAll makes room for a declared size at once, within a quarter of the bound.
// Beyond that, or where the size is negative because none was declared, it doubles
// its buffer as bytes come, so that mere declarations cannot use up the rest.
func (in *intake) readAll(r io.Reader, declared int64) (*body, error) {
	most := in.maxBody + 1 // the spare byte finds either the end or the excess
	if declared >= 0 {
		most = declared + 1
	}
	room := roomFor(min(firstBuffer, most))
	if whole := roomFor(most); declared >= 0 && whole > room && in.trusted.TryAcquire(whole) {
		defer in.trusted.Release(whole)
		room = whole
	}
	if !in.arriving.TryAcquire(room) {
		return nil, tooMany()
	}
	b := newBody(room)
	defer func() { in.arriving.Release(b.room()) }()
	for {
		if held := b.room(); int64(len(b.bytes)) == held {
			if room = roomFor(2 * held); room >= most-1 {
				room = roomFor(most) // rather than copy everything again for the spare byte
			}
			if !in.arriving.TryAcquire(room - held) {
				return nil, tooMany()
			}
			b.grow(room)
		}
		n, err := r.Read(b.bytes[len(b.bytes):min(b.room(), most)])
		b.bytes = b.bytes[:len(b.bytes)+n]
		switch {
		case int64(len(b.bytes)) == most:
			return nil, in.tooLarge()
		case err == io.EOF:
			return b, nil
		case err != nil:
			return nil, err
		}
	}
}

// hold counts the call's request among those that are in memory whole: in a queue,
// or with a worker that has not answered and may yet fail. Queues have bounds of
// their own, but a window counts only requests.
func (c *call) hold() error {
	c.holds = c.body.room()
	for name, values := range c.r.Header {
		for _, value := range values {
			c.holds += int64(len(name) + len(value))
		}
	}
	if c.held.Add(c.holds)-c.intake.Load().maxHeld > c.catalog.Load().queueBytes {
		return problemf(http.StatusTooManyRequests, "uploads_full",
			"too many large requests are waiting for an answer; try again shortly").retryAfter(time.Second)
	}
	return nil
}

// dropBody frees the request's body, and forgets all that points into it.
func (c *call) dropBody() {
	if c.body != nil {
		c.held.Add(-c.holds)
		c.body.free()
		c.body, c.payload, c.out = nil, nil, upstream.Request{}
	}
}

func (in *intake) tooLarge() error {
	return problemf(http.StatusRequestEntityTooLarge, "body_too_large",
		"the request body is over the limit of %d bytes (%s); send less, or raise gateway.max_body", in.maxBody, humanize.IBytes(uint64(in.maxBody)))
}

func tooMany() error {
	return problemf(http.StatusTooManyRequests, "uploads_full",
		"too many request bodies are arriving at once; try again shortly").retryAfter(time.Second)
}

// unreadable blames the client for err, unless it is a problem already.
func unreadable(what string, err error) error {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	return problemf(http.StatusBadRequest, "invalid_body", "%s: %v", what, err)
}
