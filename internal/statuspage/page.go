// Package statuspage is the node in a browser: static files, and the one JSON
// document that they ask for each second.
//
// The document is for anyone who may use the gateway, so it has types of its own,
// which are filled a field at a time. Nothing that is added elsewhere reaches it unasked.
package statuspage

import (
	"bytes"
	"cmp"
	"embed"
	"net/http"
	"strconv"
	"time"

	"launcherd/internal/api"
	"launcherd/internal/events"
	"launcherd/internal/fleet"
	"launcherd/internal/trend"
)

//go:embed assets
var assets embed.FS

// policy lets the page load its own files and data and nothing else, and refuses it any way to turn text into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// A Page shows one daemon.
type Page struct {
	Status   func() api.Status
	Hardware func() fleet.Hardware
	Events   *events.Log
	Trends   *trend.Recorder
}

// ServeFile sends one of the page's files, or reports that there is none of that name.
func (*Page) ServeFile(w http.ResponseWriter, r *http.Request, name string) bool {
	name = cmp.Or(name, "index.html")
	content, err := assets.ReadFile("assets/" + name)
	if err != nil {
		return false
	}
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.Header().Set("Cache-Control", "no-cache") // an upgrade changes them
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	return true
}

// Data returns the document for a caller who may use the given models, or with nil all of them.
// Its points are those later than the request's "after", in Unix milliseconds.
func (p *Page) Data(r *http.Request, models []string) any {
	after, _ := strconv.ParseInt(r.URL.Query().Get("after"), 10, 64) // without it, all of them
	return viewer{models}.see(facts{
		now: time.Now(), status: p.Status(), hardware: p.Hardware(),
		events: p.Events.After(0), points: p.Trends.After(time.UnixMilli(after)),
	})
}
