package gateway_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
)

var proxied atomic.Int64

// TestMain names a proxy before any test runs, since net/http reads these variables only once.
func TestMain(m *testing.M) {
	proxy := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { proxied.Add(1) }))
	defer proxy.Close()
	for _, name := range []string{"HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "ALL_PROXY"} {
		os.Setenv(name, proxy.URL)
	}
	os.Unsetenv("NO_PROXY")
	os.Unsetenv("no_proxy")
	m.Run()
}

func TestB6ProxyVariablesAreNotObeyed(t *testing.T) {
	r := onSockets(t)
	w := r.workerOn("tcp", ok)
	r.serve(w)
	r.post(chatPath, hello).is(t, 200)
	equal(t, "URI", w.last(t).uri, chatPath)
	equal(t, "requests at the proxy", proxied.Load(), 0)
}
