// Package site gives each worker what must be its own on the host, a scratch
// folder, a socket and ports, and puts its command together from them.
package site

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"launcherd/gpu"
	"launcherd/internal/engine/container"
	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/launcher/internal/record"
	"launcherd/launcher/internal/revision"
	"launcherd/launcher/internal/shim"
	"launcherd/tpu"
)

// Engines' ports come from below the ephemeral range, from which their own ranks take theirs.
const firstPort, portCount = 20000, 10000

// maxTemp is the longest TMPDIR that leaves room, within the 107 bytes of a
// socket's path, for a scratch folder and the names that vLLM makes in it.
const maxTemp = 32

// serviceEnv is what systemd tells the daemon, and would mislead an engine.
var serviceEnv = []string{"NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", "LISTEN_FDS", "LISTEN_PID", "LISTEN_FDNAMES"}

// A Host is where one launcher's workers run.
type Host struct {
	Records   record.Store
	Revisions revision.Book
	Inherited fleet.Env // what every worker gets from the daemon
	home      string    // for workers that would have none
	stores    string    // in which Dynamo's processes find each other
	loopback  string
}

// NewHost returns the host of the launcher with the given state folder and environment.
func NewHost(stateDir string, environ []string, loopback string) Host {
	inherited := fleet.Env{}
	for _, entry := range environ {
		name, text, _ := strings.Cut(entry, "=")
		if !slices.Contains(serviceEnv, name) && !slices.Contains(vllm.Disinherited, name) {
			inherited.Set(name, text)
		}
	}
	return Host{record.Store{Dir: filepath.Join(stateDir, "workers")}, revision.In(stateDir), inherited, filepath.Join(stateDir, "home"), filepath.Join(stateDir, "dynamo"), loopback}
}

// A Launch is all that is needed to start one attempt.
type Launch struct {
	vllm.Site
	fleet.Command

	Image *container.Run // of the Command; nil for one that runs on the host
}

// Plan returns how an attempt would be started now. It changes nothing, and for
// the same attempt gives the same answer unless a port has been taken.
func (h Host) Plan(m fleet.Model, inv fleet.Inventory, p fleet.Placement, attempt int) (Launch, error) {
	dir := h.Records.Record(fleet.Attempt{Worker: p.Worker, Number: attempt}).Dir
	// The state folder is in the name, which keeps two launchers on one host apart.
	sum := sha256.Sum256(fmt.Append(nil, os.Getuid(), dir))
	s := vllm.Site{Scratch: filepath.Join(h.temp(), fmt.Sprintf("launcherd-%x", sum[:6]))}
	s.Address = fleet.Address{Network: "unix", Addr: filepath.Join(s.Scratch, "engine.sock")}

	port := int(binary.BigEndian.Uint16(sum[6:]))
	var err error
	if m.Runtime.Transport == "tcp" {
		if port, err = h.freePort(port); err != nil {
			return Launch{}, err
		}
		s.Address = fleet.Address{Network: "tcp", Addr: net.JoinHostPort(h.loopback, strconv.Itoa(port))}
	}
	if m.Parallel.Data > 1 {
		if s.RPCPort, err = h.freePort(port + 1); err != nil {
			return Launch{}, err
		}
	}

	command, err := h.command(m, p, s, max(port, s.RPCPort)+1)
	if err != nil {
		return Launch{}, err
	}
	maps.Copy(command.Env, shim.Mark(dir))
	maps.Copy(command.Env, h.homeFor(m))
	maps.Copy(command.Env, h.deviceEnv(m, inv, p.Devices))
	return Launch{s, command, h.image(m, command, s.Scratch, inv, p.Devices)}, nil
}

// deviceEnv confines a worker to its devices. Wherever it runs, a build for TPUs is kept from the cloud's metadata service.
func (h Host) deviceEnv(m fleet.Model, inv fleet.Inventory, devices []int) (env fleet.Env) {
	if inv.Kind == fleet.TPU {
		return tpu.Env(inv, devices, h.Inherited, m.Env)
	}
	if m.Runtime.Release.TPU {
		env = tpu.Env(inv, nil, h.Inherited, m.Env)
	}
	if len(devices) > 0 {
		env = env.With(gpu.Env(inv, devices))
	}
	return env
}

// Env returns the environment in which a model's engines look for its files.
func (h Host) Env(m fleet.Model) fleet.Env { return h.Inherited.With(m.Env).With(h.homeFor(m)) }

// homeFor returns a HOME for a model whose own is missing or cannot hold caches.
func (h Host) homeFor(m fleet.Model) fleet.Env {
	if _, chosen := m.Env["HOME"]; chosen || unix.Access(h.Inherited.Get("HOME"), unix.W_OK) == nil {
		return nil
	}
	return fleet.Env{"HOME": {Text: h.home}}
}

func (h Host) temp() string {
	if dir := h.Inherited.Get("TMPDIR"); filepath.IsAbs(dir) && len(dir) <= maxTemp && unix.Access(dir, unix.W_OK) == nil {
		return dir
	}
	return "/tmp"
}

// freePort returns the first port that can be bound, counting from a seed. It
// binds without SO_REUSEPORT, so a port that another server would share is not free.
func (h Host) freePort(seed int) (port int, err error) {
	for i := range 200 {
		port = firstPort + (seed+i)%portCount // firstPort is a multiple of portCount, so a port is its own seed
		var l net.Listener
		if l, err = net.Listen("tcp", net.JoinHostPort(h.loopback, strconv.Itoa(port))); err == nil {
			return port, l.Close()
		}
	}
	return 0, fmt.Errorf("cannot find a free port for the engine: %w", err)
}

// Prepare makes the folders of a launch, emptying any that an attempt of the same number left.
func (h Host) Prepare(l Launch) error {
	if l.Env.Get("HOME") == h.home {
		if err := os.MkdirAll(h.home, 0o750); err != nil {
			return err
		}
	}
	if l.Image != nil {
		if err := l.Image.MakeCaches(); err != nil {
			return err
		}
	}
	if err := Clear(l.Scratch); err != nil {
		return err
	}
	return os.Mkdir(l.Scratch, 0o700) // fails if anyone else got there first
}

// Clear removes a scratch folder. It lies where anyone may write, so only our own is touched.
func Clear(scratch string) error {
	info, err := os.Lstat(scratch)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || int(stat.Uid) != os.Getuid() {
		return fmt.Errorf("%s belongs to another user: remove it, or set TMPDIR to a folder of your own", scratch)
	}
	return os.RemoveAll(scratch)
}
