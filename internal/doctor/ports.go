package doctor

import (
	"errors"
	"fmt"
	"net"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"

	"launcherd/internal/api"
	"launcherd/internal/config"
)

// A listener is a TCP socket that listens on this host.
type listener struct {
	port string
	user string
	pid  int // zero if it is another user's, and the caller is not root
	name string
}

func readListeners(root string) (listeners []listener) {
	const listening = 10
	proc, err := procfs.NewFS(filepath.Join(root, "proc"))
	if err != nil {
		return nil // and then a port's holder goes unnamed
	}
	holders := map[string]procfs.Proc{}
	procs, _ := proc.AllProcs()
	slices.SortFunc(procs, func(a, b procfs.Proc) int { return a.PID - b.PID }) // systemd shares its services' sockets, and should not win
	for _, p := range procs {
		open, _ := p.FileDescriptorTargets()
		for _, target := range open {
			holders[target] = p
		}
	}
	v4, _ := proc.NetTCP()  //nolint:staticcheck // netlink would name no holder either
	v6, _ := proc.NetTCP6() //nolint:staticcheck // likewise
	for _, s := range slices.Concat(v4, v6) {
		if s.St != listening {
			continue
		}
		l := listener{port: strconv.FormatUint(s.LocalPort, 10), user: userName(s.UID)}
		if p, ok := holders[fmt.Sprintf("socket:[%d]", s.Inode)]; ok {
			l.pid = p.PID
			l.name, _ = p.Comm()
		}
		listeners = append(listeners, l)
	}
	return listeners
}

func userName(uid uint64) string {
	id := strconv.FormatUint(uid, 10)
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

func tryPorts(c *config.Config, listeners []listener, status api.Status) (p ports) {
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
		p := port{addr: addr}
		if i := slices.IndexFunc(listeners, func(l listener) bool { return l.port == portOf(addr) }); i >= 0 {
			p.holder = listeners[i]
		}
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
				mend("end that program, or change `gateway.listen`", sudo("ss", "-ltnp", "sport = :"+portOf(g.addr))))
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

func (l listener) String() string {
	switch {
	case l.pid != 0:
		return fmt.Sprintf("%q (pid %d, user %s)", l.name, l.pid, l.user)
	case l.user != "":
		return "a program of user " + l.user
	}
	return "another program"
}
