package monitor

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"launcherd/internal/fleet"
)

const (
	portsTried = 2000
	pageAge    = time.Second // however often a port is asked, its engine is asked no more often than this
)

type port struct {
	address netip.AddrPort
	server  *http.Server
}

func (p port) number() int { return int(p.address.Port()) }

// Port returns the number of a worker's own metrics port, opening it if need
// be. A scraper that knows a port should go on finding the same worker there, so
// it is the one that the worker had, or else the first free one that no other had.
func (m *Monitor) Port(id fleet.WorkerID, had map[fleet.WorkerID]int) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p, ok := m.ports[id]; ok {
		return p.number(), nil
	}
	l, err := m.listen(had[id], slices.Collect(maps.Values(had)))
	if err != nil {
		return 0, fmt.Errorf("cannot open a metrics port: %w; change `metrics.host` or `metrics.first_port`", err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) { m.servePage(w, r, id) })
	p := port{l.Addr().(*net.TCPAddr).AddrPort(), &http.Server{
		Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 16 << 10,
	}}
	go p.server.Serve(l) //nolint:errcheck // it ends only when it is closed
	m.ports[id] = p
	return p.number(), nil
}

func (m *Monitor) listen(own int, taken []int) (l net.Listener, err error) {
	err = errors.New("every one has been another worker's")
	try := func(port int) bool {
		l, err = net.Listen("tcp", net.JoinHostPort(m.host, strconv.Itoa(port)))
		return err == nil
	}
	end := min(m.firstPort+portsTried, 1<<16)
	if m.firstPort <= own && own < end && try(own) {
		return l, nil
	}
	for port := m.firstPort; port < end; port++ {
		if !slices.Contains(taken, port) && try(port) {
			break
		}
	}
	return l, err
}

func (m *Monitor) servePage(w http.ResponseWriter, r *http.Request, id fleet.WorkerID) {
	m.mu.Lock()
	e := m.shown[id]
	m.mu.Unlock()
	if e == nil {
		http.Error(w, "this worker is not serving", http.StatusServiceUnavailable)
		return
	}
	select {
	case <-e.refresh(pageAge):
	case <-r.Context().Done():
		return
	}
	page, err := e.lastPage()
	if err != nil {
		http.Error(w, "this worker's engine gave no metrics", http.StatusBadGateway)
		return
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_, _ = w.Write(page)
}

// ClosePorts frees the ports for another daemon. They stay among the targets, since
// that one opens them again, and the engines are still followed.
func (m *Monitor) ClosePorts() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.ports {
		p.server.Close()
	}
}
