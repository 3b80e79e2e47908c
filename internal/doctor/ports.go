package doctor

import (
	"errors"
	"fmt"
	"net"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"launcherd/internal/api"
	"launcherd/internal/config"
	"launcherd/internal/proctree"
)

// A listener is who holds a port.
type listener struct {
	user string
	pid  int // zero if it cannot be seen
	name string
	unit string
}

// readListeners returns them by port.
func readListeners() map[string]listener {
	listeners := map[string]listener{}
	for port, h := range proctree.Holders() {
		listeners[strconv.Itoa(port)] = listener{userName(h.UID), h.PID, h.Name, h.Unit}
	}
	return listeners
}

func userName(uid int) string {
	id := strconv.Itoa(uid)
	if u, err := user.LookupId(id); err == nil {
		return u.Username
	}
	return id
}

// A port is one that the daemon wants.
type port struct {
	addr   string
	ours   bool  // the running daemon has it
	err    error // of listening on it
	holder listener
}

type ports struct{ gateway, metrics []port }

func tryPorts(c *config.Config, listeners map[string]listener, status api.Status) (p ports) {
	var ours []string
	for _, endpoint := range status.Endpoints {
		ours = append(ours, portOf(api.Address(endpoint).Addr))
	}
	for _, m := range status.Models {
		for _, w := range m.Workers {
			ours = append(ours, portOf(api.Address(strings.TrimSuffix(w.MetricsURL, "/metrics")).Addr))
		}
	}
	try := func(addr string) port {
		p := port{addr: addr, holder: listeners[portOf(addr)]}
		if p.ours = slices.Contains(ours, portOf(addr)) || status.PID != 0 && p.holder.pid == status.PID; !p.ours {
			var l net.Listener
			if l, p.err = net.Listen("tcp", addr); p.err == nil {
				l.Close()
			}
		}
		return p
	}
	for _, a := range c.Gateway.Listen {
		if a.Network != "unix" {
			p.gateway = append(p.gateway, try(a.Addr))
		}
	}
	for _, m := range c.Models {
		for _, part := range m.Parts() {
			for range max(1, part.Replicas) {
				if number := c.Metrics.FirstPort + len(p.metrics); c.Metrics.FirstPort != 0 && number < 1<<16 {
					p.metrics = append(p.metrics, try(net.JoinHostPort(c.Metrics.Host, strconv.Itoa(number))))
				}
			}
		}
	}
	return p
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr) // a Unix socket has none
	return port
}

func (p ports) judge(configured bool) (findings []Finding) {
	if !configured {
		return only(unconfigured("the ports are"))
	}
	for _, g := range p.gateway {
		switch {
		case g.ours:
			findings = append(findings, OK.says("launcherd listens on %s", g.addr))
		case g.err == nil:
			findings = append(findings, OK.says("%s is free for the gateway", g.addr))
		case g.holder.pid == 1:
			findings = append(findings, Warning.says("systemd holds %s, as it does for launcherd between two starts", g.addr).
				mend("if launcherd is stopped, find the socket unit that has it", "systemctl list-sockets"))
		case errors.Is(g.err, syscall.EADDRINUSE):
			findings = append(findings, Failure.says("the gateway cannot listen on %s, which %s holds", g.addr, g.holder).
				mend(g.holder.ending()+", or change `gateway.listen`", sudo("ss", "-ltnp", "sport = :"+portOf(g.addr))))
		default:
			findings = append(findings, Failure.says("the gateway cannot %v", g.err).mend("in `gateway.listen`, name an address of this host and a port from 1024 up"))
		}
	}
	well := len(p.metrics) > 0
	for _, m := range p.metrics {
		if well = well && m.err == nil; errors.Is(m.err, syscall.EADDRINUSE) {
			findings = append(findings, Warning.says("%s holds %s, so a worker's metrics will be on a later port", m.holder, m.addr).mend("if a scraper expects them there, change `metrics.first_port`"))
		} else if m.err != nil {
			return append(findings, Failure.says("a worker's metrics port cannot %v", m.err).mend("change `metrics.host` or `metrics.first_port`"))
		}
	}
	if well {
		findings = append(findings, OK.says("no other program has the metrics ports from %s", p.metrics[0].addr))
	}
	return orElse(findings, OK.says("no TCP port is needed"))
}

// ending gives no command, since the unit may be one that does much else, as Docker's does.
func (l listener) ending() string {
	if l.unit == "" {
		return "end that program"
	}
	return "end that program so that " + l.unit + " does not start it again"
}

func (l listener) String() string {
	switch {
	case l.pid != 0:
		return fmt.Sprintf("%q (pid %d, user %s)", l.name, l.pid, l.user)
	case l.user != "":
		return "a program of user " + l.user
	}
	return "another program"
}
