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
)

const (
	firstBuffer = 16 << 10
	maxDecoders = 4
	zstdWindow  = 8 << 20 // the most that HTTP's zstd coding may use
)

// An intake reads request bodies into memory, within bounds.
type intake struct {
	maxBody  int64
	arriving *semaphore.Weighted // bytes of buffer held by bodies that are being read
	decoders chan struct{}       // holds one value for each decoder at work
}

func newIntake(maxBody, maxArriving int64) *intake {
	return &intake{maxBody, semaphore.NewWeighted(maxArriving), make(chan struct{}, maxDecoders)}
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
func (in *intake) receive(c *client) ([]byte, error) {
	encoding := strings.ToLower(strings.Join(c.r.Header["Content-Encoding"], ", "))
	decode, ok := encodings[encoding]
	if !ok {
		return nil, problemf(http.StatusUnsupportedMediaType, "unsupported_encoding",
			"cannot decode Content-Encoding %.50q; send gzip, zstd or a plain body", encoding).with("Accept-Encoding", "gzip, zstd")
	}
	if c.r.ContentLength > in.maxBody {
		return nil, in.tooLarge()
	}
	body, err := in.readAll(c, c.r.ContentLength)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, problemf(http.StatusRequestTimeout, "slow_body",
			"the request body stalled for %v, or came slower than %d bytes a second", readStall, minBodyRate)
	}
	if err != nil {
		return nil, unreadable("cannot read the request body", err)
	}
	if decode != nil {
		if body, err = in.decode(decode, body); err != nil {
			return nil, unreadable("cannot decode the request body as "+encoding, err)
		}
	}
	return body, nil
}

// decode works on a whole body, so that no slow sender holds a decoder's memory.
func (in *intake) decode(decode decoder, body []byte) ([]byte, error) {
	if !in.arriving.TryAcquire(int64(len(body))) { // it is still arriving until it is decoded
		return nil, tooMany()
	}
	defer in.arriving.Release(int64(len(body)))
	in.decoders <- struct{}{}
	defer func() { <-in.decoders }()
	r, err := decode(bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return in.readAll(r, -1)
}

// readAll doubles its buffer as bytes come, so that a declared size, which is
// negative if there is none, costs nothing until it is sent.
func (in *intake) readAll(r io.Reader, declared int64) ([]byte, error) {
	most := in.maxBody + 1 // the spare byte finds either the end or the excess
	if declared >= 0 {
		most = declared + 1
	}
	var body []byte
	defer func() { in.arriving.Release(int64(cap(body))) }()
	for {
		if held := int64(cap(body)); len(body) == cap(body) {
			size := min(max(2*held, firstBuffer), most)
			if size == most-1 {
				size = most // rather than copy everything again for the spare byte
			}
			if !in.arriving.TryAcquire(size - held) {
				return nil, tooMany()
			}
			body = append(make([]byte, 0, size), body...)
		}
		n, err := r.Read(body[len(body):cap(body)])
		body = body[:len(body)+n]
		switch {
		case int64(len(body)) == most:
			return nil, in.tooLarge()
		case err == io.EOF:
			return body, nil
		case err != nil:
			return nil, err
		}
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
