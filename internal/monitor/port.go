package monitor

import (
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"launcherd/internal/fleet"
)

const (
	portsTried = 2000
	pageAge    = time.Second // however often a port is asked, its engine is asked no more often than this
)

// Port returns the number of a worker's own metrics port, opening it if need
// be: the preferred one if that is not zero and is free, or else the first that is.
func (m *Monitor) Port(id fleet.WorkerID, preferred int) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p, ok := m.ports[id]; ok {
		return p.number, nil
	}
	l, err := m.listen(preferred)
	if err != nil {
		return 0, fmt.Errorf("cannot open a metrics port: %w; change `metrics.host` or `metrics.first_port`", err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) { m.servePage(w, r, id) })
	p := port{l.Addr().(*net.TCPAddr).Port, &http.Server{
		Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 16 << 10,
	}}
	go p.server.Serve(l) //nolint:errcheck // it ends only when it is closed
	m.ports[id] = p
	return p.number, nil
}

func (m *Monitor) listen(preferred int) (l net.Listener, err error) {
	try := func(port int) bool {
		l, err = net.Listen("tcp", net.JoinHostPort(m.host, strconv.Itoa(port)))
		return err == nil
	}
	if preferred != 0 && try(preferred) {
		return l, nil
	}
	for port := m.firstPort; port < min(m.firstPort+portsTried, 1<<16); port++ {
		if try(port) {
			break
		}
	}
	return l, err
}

func (m *Monitor) servePage(w http.ResponseWriter, r *http.Request, id fleet.WorkerID) {
	m.mu.Lock()
	e := m.engines[id]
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
