package front

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"launcherd/internal/api"
	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway"
	"launcherd/internal/systemd"
)

func TestAFrontTakesUpAllOfAChangeOrNone(t *testing.T) {
	f := New(gateway.Options{Log: slog.New(slog.DiscardHandler)}, new(systemd.Manager), func(err error) { t.Error(err) })
	defer func() { <-f.atEveryDoor((*gateway.Door).Close) }()
	dir := t.TempDir()
	a, b := "unix:"+filepath.Join(dir, "a.sock"), "unix:"+filepath.Join(dir, "b.sock")
	configure := func(g config.Gateway, endpoints ...string) error {
		for _, e := range endpoints {
			g.Listen = append(g.Listen, api.Address(e))
		}
		return f.Configure(&config.Config{Path: "launcherd.toml", Gateway: g})
	}
	// A body of this size is refused under a small limit, and otherwise finds no model.
	answers := func(endpoint string, want int) {
		t.Helper()
		client, got := api.GatewayClient(endpoint), 0
		defer client.CloseIdleConnections()
		if resp, err := client.Post(api.BaseURL(endpoint)+"/v1/completions", "application/json", strings.NewReader(`{"model":"absent"}`)); err == nil {
			got = resp.StatusCode
			resp.Body.Close()
		}
		if got != want {
			t.Errorf("%s answered %d, want %d", endpoint, got, want)
		}
	}
	small := config.Gateway{MaxBody: 8}

	if err := configure(config.Gateway{}, "http://127.0.0.1:0", a); err != nil {
		t.Fatal(err)
	}
	before := f.Endpoints()
	taken := httptest.NewServer(nil)
	defer taken.Close()
	for want, err := range map[string]error{
		"cannot serve on " + taken.Listener.Addr().String(): configure(small, b, taken.URL),
		"gateway.tls_cert": configure(config.Gateway{MaxBody: 8, TLSCert: "absent", TLSKey: "absent"}, b),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
	if files, _ := os.ReadDir(dir); len(files) != 1 || !slices.Equal(f.Endpoints(), before) {
		t.Errorf("failed changes have left the files %v and the endpoints %v", files, f.Endpoints())
	}
	answers(before[0], http.StatusNotFound)
	answers(a, http.StatusNotFound)

	// The port that was chosen is now asked for by number, while its old socket is still open.
	if err := configure(small, before[0], b); err != nil {
		t.Fatal(err)
	}
	if got := f.Endpoints(); !slices.Equal(got, []string{before[0], b}) {
		t.Errorf("the endpoints are %v", got)
	}
	answers(a, 0)
	answers(b, http.StatusRequestEntityTooLarge)
	answers(before[0], http.StatusRequestEntityTooLarge)
}

func TestNamesTellAddressesApartAndSuitSystemd(t *testing.T) {
	anyPort := fleet.Address{Network: "tcp", Addr: "127.0.0.1:0"}
	names := namesOf(anyPort, anyPort, fleet.Address{Network: "unix", Addr: strings.Repeat("/a:b", 200)})
	// They are a promise: the next release must find the sockets that this one stores.
	if want := []string{"tcp-0530608edf475712", "tcp-6b56224e9c4e0d06", "unix-355ab5a02bb58973"}; !slices.Equal(names, want) {
		t.Errorf("got %q, want %q", names, want)
	}
}
