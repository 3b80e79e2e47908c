package daemon

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/socket"
)

// claims are what a daemon must have to itself. It takes them all before it starts any worker.
type claims struct {
	state   *flock.Flock
	control net.Listener
	gateway []net.Listener
}

func claim(c *config.Config) (_ *claims, err error) {
	held := &claims{state: flock.New(filepath.Join(c.StateDir, "lock"))}
	defer func() {
		if err != nil {
			held.release()
		}
	}()
	// Others may pass through the folder, since the control socket can lie in it.
	if err := os.MkdirAll(c.StateDir, 0o755); err != nil {
		return nil, fmt.Errorf("cannot make the state folder: %w; set `state_dir` to one that you can write", err)
	}
	if locked, err := held.state.TryLock(); err != nil {
		return nil, fmt.Errorf("cannot lock the state folder: %w; set `state_dir` to one that you can write", err)
	} else if !locked {
		return nil, fmt.Errorf("another launcherd uses %s: stop it, or give this one its own `state_dir`", c.StateDir)
	}
	if held.control, err = socket.Listen(fleet.Address{Network: "unix", Addr: c.ControlSocket}); err != nil {
		return nil, fmt.Errorf("cannot open the control socket: %w; choose another `control_socket`", err)
	}
	setting := "`gateway.listen`"
	if c.Path == "" {
		setting = "--listen"
	}
	for _, a := range c.Gateway.Listen {
		l, err := socket.Listen(a)
		if op, ok := errors.AsType[*net.OpError](err); ok {
			err = op.Err
		}
		if err != nil {
			return nil, fmt.Errorf("cannot serve on %s: %w; free that address, or choose another with %s", a.Addr, err, setting)
		}
		held.gateway = append(held.gateway, l)
	}
	return held, nil
}

func (c *claims) release() {
	for _, l := range append(c.gateway, c.control) {
		if l != nil {
			l.Close()
		}
	}
	c.state.Close()
}
