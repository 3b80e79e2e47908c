package e2e

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"launcherd/internal/expect"
)

// A manager stands in for systemd with the package's unit: Type=notify,
// NotifyAccess=main, Restart=always, KillMode=process and a descriptor store.
// A successor is a child of this process as the first daemon is, so no subreaper is needed.
type manager struct {
	*node
	watchdog time.Duration // zero for none
	socket   *net.UnixConn
	log      *os.File
	watching sync.WaitGroup

	mu    sync.Mutex
	unit  unit
	store map[string]int
	fed   *time.Timer
}

// A unit is what a manager knows of its service.
type unit struct {
	main      int   // zero while there is none
	daemons   []int // all that have been main
	state     string
	status    string
	pings     int
	starved   int // times that the watchdog has killed
	restarts  int
	stored    int
	stopped   bool
	exit      syscall.WaitStatus // of the last main process to end
	complaint string             // about something that systemd would not have taken
}

// manage starts the node's daemon as a service, from a link that install replaces.
func (n *node) manage(watchdog time.Duration) *manager {
	n.t.Helper()
	m := &manager{node: n, watchdog: watchdog, store: map[string]int{}}
	var err error
	m.socket, err = net.ListenUnixgram("unixgram", &net.UnixAddr{Name: fmt.Sprintf("@launcherd-e2e-%d-%d", os.Getpid(), nodes.Add(1))})
	expect.OK(n.t, err)
	raw, err := m.socket.SyscallConn()
	expect.OK(n.t, err)
	expect.OK(n.t, raw.Control(func(fd uintptr) { expect.OK(n.t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, 1)) }))
	m.log, err = os.OpenFile(n.path("daemon.log"), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o644)
	expect.OK(n.t, err)
	m.install("")
	m.fed = time.AfterFunc(time.Hour, m.starve)
	m.watching.Go(m.listen)
	n.t.Cleanup(m.finish)

	m.mu.Lock()
	m.spawn()
	m.mu.Unlock()
	m.awaitUnit("the service is ready", func(u unit) bool { return u.state == "ready" })
	return m
}

// service returns a new node under a manager, with all its workers ready.
func service(t testing.TB, settings string) *manager {
	t.Helper()
	m := newNode(t, settings).manage(0)
	m.awaitReady()
	return m
}

// install puts a shell script in launcherd's place, or launcherd back if there is no script.
func (m *manager) install(script string) {
	m.t.Helper()
	next := m.path("launcherd.new")
	if script == "" {
		expect.OK(m.t, os.Symlink(program("launcherd"), next))
	} else {
		syscall.ForkLock.RLock() // another test's child would hold the file open for writing, and make it busy
		err := os.WriteFile(next, []byte("#!/bin/sh\n"+script+"\n"), 0o755)
		syscall.ForkLock.RUnlock()
		expect.OK(m.t, err)
	}
	expect.OK(m.t, os.Rename(next, m.path("launcherd")))
}

func (m *manager) spawn() {
	names := slices.Sorted(maps.Keys(m.store))
	files := []uintptr{m.log.Fd(), m.log.Fd(), m.log.Fd()}
	for _, name := range names {
		files = append(files, uintptr(m.store[name]))
	}
	env := append(slices.Clone(m.env), "NOTIFY_SOCKET="+m.socket.LocalAddr().String(),
		fmt.Sprint("LISTEN_FDS=", len(names)), "LISTEN_FDNAMES="+strings.Join(names, ":"))
	if m.watchdog > 0 {
		env = append(env, fmt.Sprint("WATCHDOG_USEC=", m.watchdog.Microseconds()))
	}
	argv := []string{"sh", "-c", `export LISTEN_PID=$$ WATCHDOG_PID=$$; exec "$@"`, "sh", m.path("launcherd"), "--config", m.path("launcherd.toml")}
	pid, err := syscall.ForkExec("/bin/sh", argv, &syscall.ProcAttr{Env: env, Files: files})
	if err != nil {
		m.unit.complaint = err.Error()
		return
	}
	m.unit.state = "starting"
	m.follow(pid)
}

// follow makes pid the main process. Its end comes by the same socket as its words, and so after them.
func (m *manager) follow(pid int) {
	m.unit.main, m.unit.daemons = pid, append(m.unit.daemons, pid)
	go func() {
		var status syscall.WaitStatus
		_, err := syscall.Wait4(pid, &status, 0, nil)
		for errors.Is(err, syscall.EINTR) {
			_, err = syscall.Wait4(pid, &status, 0, nil)
		}
		news := fmt.Sprintf("EXITED=%d\nWITH=%d", pid, status)
		if err != nil {
			news = fmt.Sprintf("COMPLAINT=process %d is not the manager's child", pid)
		}
		_, _ = m.socket.WriteTo([]byte(news), m.socket.LocalAddr())
	}()
}

func (m *manager) listen() {
	for text, control := make([]byte, 4096), make([]byte, 256); ; {
		n, controlLen, _, _, err := m.socket.ReadMsgUnix(text, control)
		if err != nil {
			return
		}
		words := map[string]string{}
		for line := range strings.SplitSeq(string(text[:n]), "\n") {
			name, value, _ := strings.Cut(line, "=")
			words[name] = value
		}
		sender, fd := 0, -1
		messages, _ := unix.ParseSocketControlMessage(control[:controlLen])
		for _, message := range messages {
			if who, err := unix.ParseUnixCredentials(&message); err == nil {
				sender = int(who.Pid)
			} else if fds, err := unix.ParseUnixRights(&message); err == nil {
				fd = fds[0]
			}
		}
		m.hear(sender, words, fd)
	}
}

func (m *manager) hear(sender int, words map[string]string, fd int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	u := &m.unit
	if sender != u.main && sender != os.Getpid() {
		u.complaint = fmt.Sprintf("process %d is not the main one, and sent %v", sender, words)
		return
	}
	for name, value := range words {
		switch name {
		case "READY", "RELOADING", "STOPPING":
			u.state = strings.ToLower(name)
		case "STATUS":
			u.status = value
		case "COMPLAINT":
			u.complaint = value
		case "WATCHDOG":
			if u.pings++; m.watchdog > 0 {
				m.fed.Reset(m.watchdog)
			}
		case "MAINPID":
			pid, _ := strconv.Atoi(value)
			m.follow(pid)
		case "FDSTORE", "FDSTOREREMOVE":
			if m.forget(words["FDNAME"]); fd >= 0 {
				m.store[words["FDNAME"]] = fd
			}
		case "EXITED":
			if value == strconv.Itoa(u.main) {
				status, _ := strconv.Atoi(words["WITH"])
				m.ended(syscall.WaitStatus(status))
			}
		}
	}
}

func (m *manager) forget(name string) {
	if fd, ok := m.store[name]; ok {
		unix.Close(fd)
		delete(m.store, name)
	}
}

func (m *manager) ended(status syscall.WaitStatus) {
	m.fed.Stop()
	m.unit.main, m.unit.state, m.unit.exit = 0, "dead", status
	time.AfterFunc(50*time.Millisecond, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if !m.unit.stopped {
			m.unit.restarts++
			m.spawn()
		}
	})
}

func (m *manager) starve() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unit.main != 0 && !m.unit.stopped {
		m.unit.starved++
		_ = syscall.Kill(m.unit.main, syscall.SIGKILL)
	}
}

func (m *manager) show() unit {
	m.mu.Lock()
	defer m.mu.Unlock()
	u := m.unit
	u.stored, u.daemons = len(m.store), slices.Clone(u.daemons)
	return u
}

// awaitUnit returns the unit as it is once it meets a condition. It asks the daemon nothing, even if it fails.
func (m *manager) awaitUnit(what string, meets func(unit) bool) unit {
	m.t.Helper()
	for deadline, tick := time.Now().Add(2*m.patience), time.Tick(10*time.Millisecond); ; <-tick {
		if u := m.show(); meets(u) {
			return u
		} else if time.Now().After(deadline) {
			m.t.Fatalf("still waiting until %s: %+v", what, u)
		}
	}
}

// kill sends the main process a signal, if there is one.
func (m *manager) kill(signal syscall.Signal) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unit.main != 0 {
		_ = syscall.Kill(m.unit.main, signal)
	}
}

// crash kills the daemon, and waits for the next.
func (m *manager) crash() {
	m.t.Helper()
	before := m.show().restarts
	m.kill(syscall.SIGKILL)
	m.awaitUnit("the service has been restarted", func(u unit) bool { return u.restarts > before && u.state == "ready" })
}

// beginStop is `systemctl stop --no-block`.
func (m *manager) beginStop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.unit.stopped && m.unit.main != 0 {
		_ = syscall.Kill(m.unit.main, syscall.SIGTERM)
	}
	m.unit.stopped = true
}

// stop is `systemctl stop`. It holds the service to leaving no daemon behind.
func (m *manager) stop() unit {
	m.t.Helper()
	m.beginStop()
	return m.awaitUnit("every daemon has ended", func(u unit) bool { return u.main == 0 && !slices.ContainsFunc(u.daemons, alive) })
}

func (m *manager) finish() {
	defer func() {
		m.fed.Stop()
		m.socket.Close()
		m.watching.Wait()
		m.log.Close()
		m.mu.Lock()
		defer m.mu.Unlock()
		for name := range m.store {
			m.forget(name)
		}
		for _, pid := range m.unit.daemons {
			if args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); strings.Contains(string(args), m.dir) {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
	}()
	if complaint := m.stop().complaint; complaint != "" {
		m.t.Error(complaint)
	}
}
