package config

import (
	"crypto/tls"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// checkTLS loads the certificate as the gateway will.
func (n *node) checkTLS() {
	switch cert, key := n.tlsCert, n.tlsKey; {
	case cert.given() && key.given():
		_, certRead := cert.secretFile(n.Gateway.TLSCert)
		_, keyRead := key.secretFile(n.Gateway.TLSKey)
		if !certRead || !keyRead {
			return
		}
		if _, err := tls.LoadX509KeyPair(n.Gateway.TLSCert, n.Gateway.TLSKey); err != nil {
			cert.errorf("%s and %s are not a certificate and its private key (%v): give PEM files with no passphrase and no byte order mark",
				cert.name(), key.name(), err)
		}
	case n.incomplete:
	case cert.given():
		cert.errorf("%s needs its private key: set tls_key too", cert.name())
	case key.given():
		key.errorf("%s needs its certificate: set tls_cert too", key.name())
	}
}

func (v value) origins() (origins []string) {
	for _, item := range v.items() {
		origin, ok := parseOrigin(item.trimmed())
		if !ok {
			v.mustBe(`"*" or a list of origins such as "https://chat.example.com": each a scheme, a host in ASCII and perhaps a port, with no path or wildcard`)
			return nil
		}
		if !slices.Contains(origins, origin) {
			origins = append(origins, origin)
		}
	}
	return origins
}

var defaultPorts = map[string]uint64{"http": 80, "https": 443}

// parseOrigin returns an origin as a browser would send it.
func parseOrigin(text string) (origin string, ok bool) {
	if text == "*" {
		return text, true
	}
	text = strings.ToLower(strings.TrimSuffix(text, "/"))
	u, err := url.Parse(text)
	if err != nil || text != u.Scheme+"://"+u.Host || !isHost(u.Hostname()) {
		return "", false
	}
	origin = strings.TrimSuffix(text, ":"+u.Port())
	if u.Port() == "" {
		return origin, true
	}
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	if port != defaultPorts[u.Scheme] {
		origin += ":" + strconv.FormatUint(port, 10)
	}
	return origin, err == nil && port > 0
}
