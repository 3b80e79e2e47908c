package gateway_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway"
)

func selfSigned(t testing.TB, name string) (cert, key []byte) {
	public, private, err := ed25519.GenerateKey(nil)
	expect.OK(t, err)
	template := &x509.Certificate{DNSNames: []string{name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour)}
	cert, err = x509.CreateCertificate(rand.Reader, template, template, public, private)
	expect.OK(t, err)
	key, err = x509.MarshalPKCS8PrivateKey(private)
	expect.OK(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}

// writePair saves a certificate and a key in dir, and returns their paths.
func writePair(t testing.TB, dir string, cert, key []byte) (certFile, keyFile string) {
	certFile, keyFile = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	expect.OK(t, os.WriteFile(certFile, cert, 0o600))
	expect.OK(t, os.WriteFile(keyFile, key, 0o600))
	return certFile, keyFile
}

func TestCertificateFollowsItsFilesAndOutlastsAHalfWrittenPair(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, log := t.TempDir(), new(bytes.Buffer)
		oldCert, oldKey := selfSigned(t, "old")
		newCert, newKey := selfSigned(t, "new")
		certFile, keyFile := writePair(t, dir, oldCert, newKey)
		if _, err := gateway.TLS(certFile, keyFile, nil); err == nil || !strings.Contains(err.Error(), certFile) {
			t.Errorf("a pair that does not match gave %v", err)
		}
		writePair(t, dir, oldCert, oldKey)
		config, err := gateway.TLS(certFile, keyFile, slog.New(slog.NewTextHandler(log, nil)))
		expect.OK(t, err)
		servedAfter := func(wait time.Duration) string {
			time.Sleep(wait)
			cert, err := config.GetCertificate(nil)
			expect.OK(t, err)
			return cert.Leaf.DNSNames[0]
		}
		for _, key := range [][]byte{oldKey, oldKey, newKey[:50]} {
			writePair(t, dir, newCert, key)
			equal(t, "with half a pair", servedAfter(time.Second), "old")
		}
		equal(t, "complaints", strings.Count(log.String(), "keeping the old one"), 2)
		writePair(t, dir, newCert, newKey)
		equal(t, "within the second", servedAfter(time.Second/2), "old")
		equal(t, "after it", servedAfter(time.Second/2), "new")
		expect.OK(t, os.Remove(keyFile))
		equal(t, "with a file gone", servedAfter(time.Second), "new")
	})
}

// A freezable connection can stop reading, as a suspended client does.
type freezable struct {
	net.Conn
	frozen *atomic.Bool
	thaw   <-chan struct{}
}

// A buffered pipe takes writes at once, as a socket does. Otherwise two ends
// that both say goodbye block each other under a lock, which stops virtual time.
type buffered struct {
	net.Conn
	writes chan []byte
}

func buffer(ctx context.Context, pipe net.Conn) net.Conn {
	b := buffered{pipe, make(chan []byte, 1000)}
	go func() {
		for {
			select {
			case p := <-b.writes:
				_, _ = pipe.Write(p) // the next read tells of a failure
			case <-ctx.Done():
				return
			}
		}
	}()
	return b
}

func (b buffered) Write(p []byte) (int, error) {
	b.writes <- bytes.Clone(p)
	return len(p), nil
}

func (c freezable) Read(p []byte) (int, error) {
	if c.frozen.Load() {
		<-c.thaw
	}
	return c.Conn.Read(p)
}

// A secure is a client's transport that takes every request to TLS.
type secure struct {
	*http.Transport
	frozen atomic.Bool
}

func (s *secure) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.URL.Scheme = "https"
	return s.Transport.RoundTrip(req)
}

// secure moves the rig's client to a new TLS listener of server's.
func (r *rig) secure(server *http.Server, h2 bool) *secure {
	cert, key := selfSigned(r.t, "gateway")
	certFile, keyFile := writePair(r.t, r.t.TempDir(), cert, key)
	var err error
	server.TLSConfig, err = gateway.TLS(certFile, keyFile, nil)
	expect.OK(r.t, err)
	var l net.Listener
	if r.pipes != nil {
		l = r.pipes.listen()
	} else {
		l, err = net.Listen("tcp", "127.0.0.1:0")
		expect.OK(r.t, err)
	}
	go server.ServeTLS(l, "", "") //nolint:errcheck // always that it was closed
	r.t.Cleanup(func() { server.Close() })
	r.address = fleet.Address{Network: l.Addr().Network(), Addr: l.Addr().String()}

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	s := &secure{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "gateway"}, ForceAttemptHTTP2: h2}}
	s.DialContext = func(context.Context, string, string) (net.Conn, error) {
		conn, err := r.dial()
		if err == nil && r.pipes != nil {
			conn = buffer(r.t.Context(), conn)
		}
		return freezable{conn, &s.frozen, r.t.Context().Done()}, err
	}
	r.t.Cleanup(s.CloseIdleConnections)
	r.client = &http.Client{Transport: s}
	return s
}

// overTLS runs test in virtual time, once for each version of HTTP.
func overTLS(t *testing.T, test func(*testing.T, *rig, *secure)) {
	for name, h2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, r *rig) { test(t, r, r.secure(r.gateway.Server(), h2)) })
		})
	}
}

func TestTLSStreamsEventByEventForAsLongAsItTakes(t *testing.T) {
	overTLS(t, func(t *testing.T, r *rig, s *secure) {
		r.serve(r.worker(streams("", after(20, token), after(600, done))))
		start := time.Now()
		response, err := r.client.Do(r.requestFor(chatPath))
		expect.OK(t, err)
		defer response.Body.Close()
		equal(t, "HTTP/2", response.ProtoMajor == 2, s.ForceAttemptHTTP2)
		_, err = io.ReadFull(response.Body, make([]byte, len(keepAlive+token)))
		expect.OK(t, err)
		equal(t, "wait for the first token", time.Since(start), 20*time.Second)
		equal(t, "the rest", collect(response, nil).is(t, 200).body, done)
	})
}

func TestTLSBrokenStreamCannotPassForAWholeOne(t *testing.T) {
	overTLS(t, func(t *testing.T, r *rig, _ *secure) {
		r.serve(r.worker(streams(token, crash)))
		if got := r.post(chatPath, hello); got.err == nil || !strings.HasPrefix(got.body, token+`data: {"error"`) {
			t.Errorf("got %q and then %v", got.body, got.err)
		}
	})
}

func TestTLSClientThatLeavesClosesTheWorkersConnection(t *testing.T) {
	overTLS(t, func(t *testing.T, r *rig, _ *secure) {
		w := r.worker(streams(token, hang))
		r.serve(w)
		ctx, leave := context.WithCancel(t.Context())
		r.start(ctx, hello)
		synctest.Wait()
		equal(t, "connections", w.conns.Load(), 1)
		leave()
		synctest.Wait()
		equal(t, "connections", w.conns.Load(), 0)
	})
}

func TestTLSStalledBodyIsRefused(t *testing.T) {
	overTLS(t, func(t *testing.T, r *rig, _ *secure) {
		body, sender := io.Pipe()
		defer sender.Close()
		go send(sender, "{")
		req, start := r.requestFor(chatPath), time.Now()
		req.Body, req.GetBody, req.ContentLength = body, nil, -1
		r.do(req).refuses(t, 408, "stalled")
		equal(t, "wait", time.Since(start).Truncate(time.Second), 30*time.Second)
	})
}

func TestTLSClientThatStopsReadingIsCutOff(t *testing.T) {
	for name, wholly := range map[string]bool{"its reply": false, "its connection": true} {
		t.Run(name, func(t *testing.T) {
			overTLS(t, func(t *testing.T, r *rig, s *secure) {
				event := "data: " + strings.Repeat("x", 1<<20) + "\n\n"
				gate := r.serve(r.worker(streams(token, after(1, strings.Repeat(event, 6)), hang)))
				response, err := r.client.Do(r.requestFor(chatPath))
				expect.OK(t, err)
				defer response.Body.Close()
				s.frozen.Store(wholly)
				time.Sleep(60 * time.Second)
				equal(t, "in flight", gate.Usage().InFlight, 1)
				time.Sleep(70 * time.Second)
				equal(t, "in flight", gate.Usage().InFlight, 0)
			})
		})
	}
}

func TestRefusalWithAnUnreadBodyLeavesAnHTTP2ConnectionOpen(t *testing.T) {
	r, conns := onSockets(t), new(atomic.Int64)
	r.serve(r.worker(ok))
	r.withKeys(fleet.Key{Name: "a"})
	s := r.gateway.Server()
	s.ConnContext = func(ctx context.Context, _ net.Conn) context.Context { conns.Add(1); return ctx }
	r.secure(s, true)
	for range 3 {
		r.post(chatPath, sized(2<<20)).is(t, 401)
		r.post(chatPath, sized(2<<20), as("a")...).is(t, 200)
	}
	equal(t, "connections", conns.Load(), 1)
}

func TestTLSSlowHeadersAreToldWhy(t *testing.T) {
	r := onSockets(t)
	server := r.gateway.Server()
	server.ReadHeaderTimeout = time.Second
	s := r.secure(server, false)
	conn := tls.Client(r.raw(""), s.TLSClientConfig)
	send(conn, "POST /v1/completions HTTP/1.1\r\nHo")
	readReply(conn).refuses(t, 408, "headers")
}
