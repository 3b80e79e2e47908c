package upstream_test

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/fleet"
	"launcherd/internal/gateway/internal/upstream"
)

// A script is a connection that answers each request with the same text.
type script struct {
	net.Conn
	answer  string
	deaf    bool // it has stopped reading
	pending strings.Reader
	written bytes.Buffer
	dials   int
}

func (s *script) Read(p []byte) (int, error) { return s.pending.Read(p) }
func (s *script) Close() error               { return nil }

func (s *script) Write(p []byte) (int, error) {
	if s.pending.Reset(s.answer); s.deaf {
		return 0, syscall.EPIPE
	}
	return s.written.Write(p)
}

func (s *script) pool() *upstream.Pool {
	return &upstream.Pool{Dial: func(context.Context, string, string) (net.Conn, error) { s.dials++; return s, nil }}
}

const (
	whole   = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"
	chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
)

func TestConnectionIsReusedOnlyAfterAWholeExchange(t *testing.T) {
	for name, c := range map[string]struct {
		script
		read  int64
		dials int
	}{
		"whole":         {script{answer: whole}, 9, 1},
		"after 100":     {script{answer: "HTTP/1.1 100 Continue\r\n\r\n" + whole}, 9, 1},
		"chunked":       {script{answer: chunked + "2\r\n{}\r\n0\r\n\r\n"}, 9, 1},
		"half read":     {script{answer: whole}, 1, 2},
		"more follows":  {script{answer: whole + whole}, 9, 2},
		"more chunks":   {script{answer: chunked + "2\r\n{}\r\n0\r\n\r\nx"}, 9, 2},
		"told to close": {script{answer: strings.Replace(whole, "OK", "OK\r\nConnection: close", 1)}, 9, 2},
		"early answer":  {script{answer: whole, deaf: true}, 9, 2},
	} {
		pool := c.pool()
		for range 2 {
			reply, err := pool.Send(t.Context(), fleet.Address{}, &upstream.Request{Method: http.MethodPost, Path: "/"})
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			if got, err := io.ReadAll(io.LimitReader(reply, c.read)); err != nil || string(got) != "{}"[:min(c.read, 2)] {
				t.Errorf("%s: got %q, %v", name, got, err)
			}
			reply.Close()
		}
		if c.script.dials != c.dials {
			t.Errorf("%s: %d connections, want %d", name, c.script.dials, c.dials)
		}
	}
}

func TestRepliesHeadersAreLimited(t *testing.T) {
	s := script{answer: "HTTP/1.1 200 OK\r\n" + strings.Repeat("X: y\r\n", 200_000) + "\r\n"}
	if _, err := s.pool().Send(t.Context(), fleet.Address{}, &upstream.Request{}); err == nil {
		t.Error("1.2 MB of headers were taken")
	}
}

func FuzzChunksAgreeWithNetHTTP(f *testing.F) {
	for _, seed := range []string{
		"2\r\n{}\r\nA;x=y\r\n0123456789\r\n0\r\nX: y\r\n\r\n", "0\r\n\r\n", "0\r\n", "2\r\n{", "1\r\n{}\r\n0\r\n\r\n", "1\na\r\n0\r\n\r\n", "\r\n\r\n",
		"g\r\n", "ffffffffffffffff\r\nx", "10000000000000000\r\n\r\n", "7d0\r\n" + strings.Repeat("x", 2000) + "\r\n0\r\n\r\n",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, framed string) {
		read := func(pace func(io.Reader) io.Reader) ([]byte, error) {
			s := script{answer: chunked + framed}
			reply, err := s.pool().Send(t.Context(), fleet.Address{}, &upstream.Request{})
			if err != nil {
				t.Fatal(err)
			}
			return io.ReadAll(pace(reply))
		}
		rest := bufio.NewReader(strings.NewReader(framed))
		want, invalid := io.ReadAll(httputil.NewChunkedReader(rest))
		after, _ := io.ReadAll(rest)
		plainlyWhole := invalid == nil && bytes.HasPrefix(after, []byte("\r\n")) && !strings.ContainsAny(framed, " \t") // which may pad a size there
		for _, pace := range []func(io.Reader) io.Reader{iotest.HalfReader, iotest.OneByteReader} {
			got, err := read(pace)
			if err == nil && len(framed) < 4000 && (invalid != nil || !bytes.Equal(got, want) || !bytes.Contains(after, []byte("\r\n"))) {
				t.Errorf("got %q, want %q and %v", got, want, invalid) // past that length, net/http has limits on framing
			}
			if plainlyWhole && (err != nil || !bytes.Equal(got, want)) {
				t.Errorf("got %q and %v, want %q", got, err, want)
			}
		}
	})
}

func FuzzWorkerParsesWhatTheClientSent(f *testing.F) {
	f.Add("POST /v1/completions?a=b%20c HTTP/1.1\r\nHost: x\r\nX-A: 1\r\nx-a: 2\r\n 3\r\nX-B:\r\n\r\n", []byte("{}"))
	f.Fuzz(func(t *testing.T, head string, body []byte) {
		want, err := http.ReadRequest(bufio.NewReader(strings.NewReader(head)))
		if err != nil {
			return
		}
		want.Header.Del("Content-Length")
		want.Header.Del("Host")
		s := script{answer: whole}
		r := upstream.Request{Method: http.MethodPost, Path: "/", Query: want.URL.RawQuery, Header: want.Header, Body: [][]byte{body, body}}
		if _, err := s.pool().Send(t.Context(), fleet.Address{}, &r); err != nil {
			t.Fatal(err)
		}
		got, err := http.ReadRequest(bufio.NewReader(&s.written))
		if err != nil {
			t.Fatal(err)
		}
		got.Header.Del("Content-Length")
		sent, _ := io.ReadAll(got.Body)
		trimmed := cmp.Transformer("trim", func(value string) []byte { return []byte(strings.Trim(value, " \t")) })
		if diff := cmp.Diff([]any{want.URL.RawQuery, want.Header, string(body) + string(body)}, []any{got.URL.RawQuery, got.Header, string(sent)}, trimmed); diff != "" {
			t.Error(diff)
		}
	})
}
