// Package api is the daemon's control interface, JSON over HTTP on a Unix
// socket, and the client by which launcherctl uses it.
package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"launcherd/internal/change"
	"launcherd/internal/events"
	"launcherd/internal/fleet"
	"launcherd/internal/health"
	"launcherd/internal/trend"
)

const maxRequest = 64 << 10

// A Launcher is what the control interface looks at and drives.
type Launcher interface {
	Layerer
	State() fleet.State
	Log(fleet.LogQuery) (fleet.Log, error)
	Start(model string) error
	Stop(model string) error
	Restart(model string, replica *int) error
}

// Traffic is the side of the daemon that serves requests.
type Traffic interface {
	Usage(model string) fleet.Usage
	KeyUsage() []fleet.KeyUsage
	Plugins() []fleet.PluginState
}

// Changes is what changes the configuration of a running daemon.
type Changes interface {
	Apply() (change.Report, error)
	Rollback(force bool) (change.Report, error)
	Report(id string) change.Report
	ReloadKeys() error
	Standing() change.Standing
	Outdated() bool
}

// A Server answers on the control socket.
type Server struct {
	Launcher    Launcher
	Traffic     Traffic
	Health      *health.Keeper
	Leases      Leases
	Changes     Changes
	Tuner       Tuner
	Events      *events.Log
	Trends      *trend.Recorder
	Version     string
	PID         int
	Endpoints   func() []string
	MetricsHost string
	Reload      func() (Reloaded, error)

	retired atomic.Bool
}

// A Target is a model, or one of its workers.
type Target struct {
	Model   string `json:"model"`
	Replica *int   `json:"replica,omitempty"`

	Role fleet.Role `json:"role,omitempty"` // of that replica, if it is not among the model's own
}

// Part returns what the names of the target's workers begin with.
func (t Target) Part() string { return fleet.Part(t.Model, t.Role) }

type eventQuery struct {
	After int64 `json:"after"`
}

type changeOrder struct {
	Force bool `json:"force,omitempty"`
}

type none struct{}

type access bool

const (
	anyone    access = false
	operators access = true // the daemon's user, its group, and root
)

// HTTP returns the HTTP server for the control socket.
func (s *Server) HTTP() *http.Server {
	mux := http.NewServeMux()
	route(mux, "GET /v1/status", anyone, func(p peer, _ none) (Status, error) { return s.status(p.trusted), nil })
	route(mux, "GET /v1/devices", anyone, func(peer, none) (fleet.Hardware, error) { return s.Launcher.State().Hardware, nil })
	route(mux, "GET /v1/trends", anyone, s.trends)
	route(mux, "POST /v1/events", operators, func(_ peer, q eventQuery) ([]events.Entry, error) { return s.Events.After(q.After), nil })
	route(mux, "POST /v1/logs", operators, func(_ peer, q fleet.LogQuery) (fleet.Log, error) { return s.Launcher.Log(q) })
	route(mux, "POST /v1/start", operators, func(_ peer, t Target) (none, error) { return none{}, s.Launcher.Start(t.Model) })
	route(mux, "POST /v1/stop", operators, func(_ peer, t Target) (none, error) { return none{}, s.Launcher.Stop(t.Model) })
	route(mux, "POST /v1/restart", operators, func(_ peer, t Target) (none, error) { return none{}, s.Launcher.Restart(t.Part(), t.Replica) })
	route(mux, "POST "+reloadPath, operators, func(peer, none) (Reloaded, error) { return s.Reload() })
	s.routeHealth(mux)
	s.routeBench(mux)
	s.routeTuner(mux)
	route(mux, "POST /v1/leases", operators, s.heedLeases)
	route(mux, "POST /v1/apply", operators, func(peer, none) (change.Report, error) { return s.Changes.Apply() })
	route(mux, "POST /v1/rollback", operators, func(_ peer, o changeOrder) (change.Report, error) { return s.Changes.Rollback(o.Force) })
	route(mux, "POST /v1/change", operators, func(_ peer, id string) (change.Report, error) { return s.Changes.Report(id), nil })
	route(mux, "GET /v1/outdated", operators, func(peer, none) (bool, error) { return s.Changes.Outdated(), nil })
	route(mux, "POST /v1/keys/reload", operators, func(peer, none) (none, error) { return none{}, s.Changes.ReloadKeys() })
	return &http.Server{
		Handler: inTurn(mux, &s.retired), ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: time.Minute, MaxHeaderBytes: maxRequest,
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, peerKey{}, identify(c))
		},
	}
}

type peerKey struct{}

type failure struct {
	Error string `json:"error"`
}

// admits reports whether a request's caller has the access, and otherwise answers it.
func (needs access) admits(w http.ResponseWriter, r *http.Request) bool {
	if caller, _ := r.Context().Value(peerKey{}).(peer); needs == operators && !caller.trusted {
		reply(w, http.StatusForbidden, failure{fmt.Sprintf("this is only for %s: use sudo, or join that group and log in again", whoIsTrusted())})
		return false
	}
	return true
}

// route and stream are the only ways to add a route, so none can lack its access rule.
func route[In, Out any](mux *http.ServeMux, pattern string, needs access, handle func(peer, In) (Out, error)) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		if !needs.admits(w, r) {
			return
		}
		caller, _ := r.Context().Value(peerKey{}).(peer)
		var in In
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest)).Decode(&in); err != nil && !errors.Is(err, io.EOF) {
			reply(w, http.StatusBadRequest, failure{"cannot read the request: " + err.Error()})
			return
		}
		out, err := handle(caller, in)
		if err != nil {
			reply(w, http.StatusConflict, failure{err.Error()})
			return
		}
		reply(w, http.StatusOK, out)
	})
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only for a caller that has left
}
