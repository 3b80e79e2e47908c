package gateway

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const certificateCheck = time.Second

// TLS returns the settings for serving HTTP/2 and HTTP/1.1 with the certificate
// in two PEM files. When they change, new connections get the new one.
func TLS(certFile, keyFile string, log *slog.Logger) (*tls.Config, error) {
	c := &certificate{certFile: certFile, keyFile: keyFile, log: cmp.Or(log, slog.New(slog.DiscardHandler)), checked: time.Now()}
	if _, err := c.load(); err != nil {
		return nil, fmt.Errorf("cannot use gateway.tls_cert %q with gateway.tls_key %q: %w", certFile, keyFile, err)
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}, GetCertificate: c.get}, nil
}

// A certificate follows a pair of files. It compares their content, since
// neither a copy nor a swapped link need bring a newer time.
type certificate struct {
	certFile, keyFile string
	log               *slog.Logger
	current           atomic.Pointer[tls.Certificate]

	mu        sync.Mutex // held by the one handshake that looks at the files; guards what follows
	checked   time.Time
	cert, key []byte // what current was made from
	complaint string // the last one logged
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if c.mu.TryLock() { // so that a slow disk holds up one handshake only
		defer c.mu.Unlock()
		if time.Since(c.checked) >= certificateCheck {
			c.reload()
			c.checked = time.Now()
		}
	}
	return c.current.Load(), nil
}

func (c *certificate) reload() {
	changed, err := c.load()
	switch {
	case err == nil:
		c.complaint = ""
	case err.Error() != c.complaint:
		c.complaint = err.Error()
		c.log.Warn("cannot reload the TLS certificate; keeping the old one", "cert", c.certFile, "key", c.keyFile, "error", err)
	}
	if changed {
		c.log.Info("reloaded the TLS certificate", "cert", c.certFile)
	}
}

func (c *certificate) load() (changed bool, err error) {
	cert, err := os.ReadFile(c.certFile)
	if err != nil {
		return false, err
	}
	key, err := os.ReadFile(c.keyFile)
	if err != nil {
		return false, err
	}
	if c.cert != nil && bytes.Equal(cert, c.cert) && bytes.Equal(key, c.key) {
		return false, nil
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return false, err
	}
	c.cert, c.key = cert, key
	c.current.Store(&pair)
	return true, nil
}
