package gateway_test

import (
	"io"
	"net/http"
	"testing"

	"launcherd/internal/fleet"
)

// onePage has one file, and its data is the models that the caller may use.
type onePage struct{}

func (onePage) ServeFile(w http.ResponseWriter, _ *http.Request, name string) bool {
	if name == "" {
		_, _ = io.WriteString(w, "the page")
	}
	return name == ""
}

func (onePage) Data(_ *http.Request, models []string) any { return models }

func TestThePageIsOpenAndItsDataFollowsTheKeys(t *testing.T) {
	r := onSockets(t)
	r.gateway.SetPage(onePage{})
	equal(t, "with no keys", r.get("/status/data.json").is(t, 200).body, "null\n")

	r.withKeys(fleet.Key{Name: "all"}, fleet.Key{Name: "some", Models: []string{"m"}})
	equal(t, "the page", r.get("/status/").is(t, 200).body, "the page")
	r.get("/status/data.json").refuses(t, 401, "no API key")
	r.get("/status/data.json?key=sk-all").refuses(t, 401, "no API key")
	r.get("/status/%64ata.json").refuses(t, 404, "no route")
	r.post("/status/data.json", "{}", as("all")...).refuses(t, 405, "takes GET")
	equal(t, "with a key", r.getAs("all", "/status/data.json").is(t, 200).body, "null\n")
	got := r.getAs("some", "/status/data.json").is(t, 200)
	equal(t, "with a limited key", got.body, "[\"m\"]\n")
	equal(t, "caching", got.header.Get("Cache-Control"), "no-store")

	for origin, want := range map[string]string{"https://app.example": "https://app.example", "https://other.example": ""} {
		got := r.do(r.request(t.Context(), http.MethodGet, "/status/data.json", "", as("all", "Origin", origin)...))
		equal(t, "the origin that may read it", got.header.Get("Access-Control-Allow-Origin"), want)
	}
}

func TestABrowserAtTheRootIsLedToThePage(t *testing.T) {
	r := onSockets(t)
	r.get("/").refuses(t, 404, "the status page is at /status/")
	r.withKeys(fleet.Key{Name: "a"})
	for _, path := range []string{"/", "/status"} {
		got := readReply(r.raw("GET "+path+" HTTP/1.1\r\nHost: localhost\r\nAccept: text/html,*/*\r\n\r\n")).is(t, 302)
		equal(t, "where "+path+" leads", got.header.Get("Location"), "status/")
	}
}
