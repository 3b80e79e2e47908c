// Package doctor finds what on a host would keep a model from starting, and says how to mend it.
//
// Examine gathers Facts and judges nothing. Each area has a file, with the few
// calls that read its facts and a pure function that turns them into findings.
package doctor

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"launcherd/internal/api"
	"launcherd/internal/config"
	"launcherd/internal/fleet"
)

// A Host is what is to be examined, and the means to do it.
type Host struct {
	Root      string      // under which /sys, /dev, the limits in /proc and Slurm's files are
	Config    string      // the main file; empty for none
	Launcherd string      // the program that probes
	Daemon    *api.Client // nil if its socket is not known

	// Service is the packaged service's user, if the configuration is the service's.
	Service string
	// AsService calls a function with only that user's rights. It is nil if the caller cannot take them.
	AsService func(func()) error

	// Check is `launcherctl check`.
	Check func(context.Context) (errs, warnings config.Problems, err error)
}

// Facts is what has been found out about a host.
type Facts struct {
	service  string
	stranger bool // rights were tried as someone other than the daemon's user

	setup    setup
	daemon   daemon
	hardware hardware
	runtimes []runtime
	limits   limits
	ports    ports
	rights   rights
	shm      space
	disks    disks
	slurm    hooks
	history  history
}

// Examine gathers the facts. It changes nothing, and fails only if it is interrupted or cannot take the service's rights.
func Examine(ctx context.Context, h Host) (*Facts, error) {
	f := &Facts{service: h.Service, stranger: h.Service != "" && h.AsService == nil}
	f.setup, f.daemon, f.slurm = readSetup(h), askDaemon(ctx, h), readHooks(h.Root)
	f.limits = readLimits(ctx, h, f.daemon.status.PID)
	listeners, secrets := readListeners(), f.setup.files() // root sees more of these than the service does

	try := func() {
		f.setup.check(ctx, h)
		f.hardware, f.runtimes = readHardware(ctx, h, f.setup.config, f.daemon.devices), readRuntimes(ctx, f.setup.config)
		f.ports = tryPorts(f.setup.config, listeners, f.daemon.status)
		f.rights = tryRights(h, f.setup.config, secrets, f.hardware.inventory)
		f.shm, f.disks = measure(filepath.Join(h.Root, "dev/shm")), measureDisks(f.setup.config)
		f.history = readHistory(f.setup.config.StateDir, f.daemon.events)
	}
	if h.AsService == nil {
		try()
	} else if err := h.AsService(try); err != nil {
		return nil, err
	}
	return f, ctx.Err()
}

// Findings judges the facts. Every area has at least one finding.
func (f *Facts) Findings() (all []Finding) {
	models, kind := f.setup.config.Models, f.hardware.inventory.Kind
	for _, area := range []struct {
		name     string
		findings []Finding
	}{
		{"configuration", f.setup.judge(f.stranger)},
		{"driver", f.hardware.judgeDriver(f.service, f.stranger)},
		{"fabric", f.hardware.judgeFabric()},
		{"runtimes", judgeRuntimes(f.runtimes, f.hardware.inventory, f.stranger)},
		{"shm", judgeSharedMemory(f.shm, models)},
		{"limits", f.limits.judge(kind, f.service != "")},
		{"ports", f.ports.judge(f.setup.read())},
		{"permissions", f.rights.judge(f.service, f.stranger, f.setup.read())},
		{"disk", f.disks.judge(f.setup.read())},
		{"slurm", f.slurm.judge(f.service != "" && kind == fleet.GPU && len(models) > 0)},
		{"daemon", f.daemon.judge(f.service != "")},
	} {
		for _, finding := range area.findings {
			if finding.Area = area.name; f.service != "" {
				finding = finding.forService()
			}
			all = append(all, finding)
		}
	}
	return all
}

// commandLimit bounds another program, which may hang in a driver.
const commandLimit = 20 * time.Second

// output returns what a program prints, even if it fails. It returns in time even if the program cannot be killed.
func output(ctx context.Context, argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandLimit)
	defer cancel()
	type result struct {
		out []byte
		err error
	}
	done := make(chan result, 1)
	go func() {
		out, err := exec.CommandContext(ctx, argv[0], argv[1:]...).Output()
		done <- result{out, err}
	}()
	select {
	case r := <-done:
		return strings.TrimSpace(string(r.out)), r.err
	case <-ctx.Done():
		return "", errors.New(argv[0] + " does not answer")
	}
}
