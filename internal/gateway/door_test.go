package gateway_test

import (
	"crypto/tls"
	"net"
	"net/http"
	"strings"
	"testing"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway"
)

func TestARetiredDoorPassesRequestsToItsSuccessorInEveryProtocol(t *testing.T) {
	cert, key := selfSigned(t, "localhost")
	certFile, keyFile := writePair(t, t.TempDir(), cert, key)
	secure, err := gateway.TLS(certFile, keyFile, nil)
	expect.OK(t, err)
	for name, c := range map[string]struct {
		tls    *tls.Config
		scheme string
		major  int
	}{"plain": {nil, "http", 1}, "HTTPS": {secure, "https", 1}, "HTTP/2": {secure, "https", 2}} {
		t.Run(name, func(t *testing.T) {
			l, err := net.Listen("tcp", "127.0.0.1:0")
			expect.OK(t, err)
			file, err := l.(*net.TCPListener).File()
			expect.OK(t, err)
			inherited, err := net.FileListener(file)
			expect.OK(t, err)
			file.Close()

			open := func(l net.Listener, model string) *gateway.Door {
				r := onSockets(t)
				r.add(fleet.Model{Name: model}, fleet.Routes{})
				door := r.gateway.Open(l, c.tls, func(err error) { t.Error(err) })
				t.Cleanup(door.Close)
				return door
			}
			client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, ForceAttemptHTTP2: c.major == 2}}
			defer client.CloseIdleConnections()
			lists := func(model string) {
				t.Helper()
				response, err := client.Get(c.scheme + "://" + l.Addr().String() + "/v1/models")
				expect.OK(t, err)
				defer response.Body.Close()
				equal(t, "protocol", response.ProtoMajor, c.major)
				equal(t, "model", collect(response, nil).is(t, http.StatusOK).json("data.0.id"), model)
			}

			old := open(l, "old")
			lists("old")
			old.Retire()
			old.AwaitAnswers()
			open(inherited, "new")
			lists("new")
			old.AwaitEmpty() // with no help from the client, which has been told to connect anew
			lists("new")
		})
	}
}

func TestTheLimitOnABodyCanBeChanged(t *testing.T) {
	r := onSockets(t)
	body := `{"model":"absent","prompt":"` + strings.Repeat("a", 2000) + `"}`
	r.gateway.SetMaxBody(1000)
	r.post(chatPath, body).refuses(t, http.StatusRequestEntityTooLarge, "1000 bytes")
	r.gateway.SetMaxBody(3000)
	r.post(chatPath, body).is(t, http.StatusNotFound)
}
