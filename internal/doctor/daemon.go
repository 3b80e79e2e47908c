package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"launcherd/internal/api"
	"launcherd/internal/events"
	"launcherd/internal/fleet"
	"launcherd/internal/shell"
	"launcherd/internal/version"
)

// daemon is what the running daemon says of itself.
type daemon struct {
	status   api.Status
	err      error
	outdated bool           // the configuration's files have changed
	events   []events.Entry // nil unless it has told them
	devices  []fleet.Device
	unit     []string // the service's ActiveState= and Result=, if the daemon does not answer
}

var errNoSocket = errors.New("the daemon's socket is not known until the configuration can be read")

func askDaemon(ctx context.Context, h Host) (d daemon) {
	if h.Daemon == nil {
		return daemon{err: errNoSocket}
	}
	if d.status, d.err = h.Daemon.Status(ctx); d.err == nil {
		d.outdated, _ = h.Daemon.Outdated(ctx) // strangers are told neither
		d.events, _ = h.Daemon.Events(ctx, 0)
		seen, _ := h.Daemon.Devices(ctx)
		d.devices = seen.Devices
	} else if h.Service != "" {
		properties, _ := output(ctx, "systemctl", "show", "--property=ActiveState,Result", "launcherd") // systemd may not run
		d.unit = strings.Fields(properties)
	}
	return d
}

// cannotStart needs the result too: a daemon that exits at once spends most of its time "deactivating", in the unit's pause.
func (d daemon) cannotStart() bool {
	is := func(property string) bool { return slices.Contains(d.unit, property) }
	return is("ActiveState=activating") || is("ActiveState=failed") || is("ActiveState=deactivating") && is("Result=exit-code")
}

func (d daemon) judge(service bool) []Finding {
	const journal = "sudo journalctl --unit launcherd --lines 30"
	switch stopped := errors.Is(d.err, api.ErrNoDaemon); {
	case errors.Is(d.err, errNoSocket):
		return only(Unchecked.says("%v", d.err))
	case stopped && d.cannotStart():
		return only(Failure.says("the service does not start, or has not yet").mend("mend the failures above or, if there are none, see why", journal))
	case stopped && service:
		return only(Unchecked.says("launcherd is not running, so no model's state is known").mend("start it", "sudo systemctl start launcherd"))
	case stopped:
		return only(Unchecked.says("launcherd is not running, so no model's state is known"))
	case d.err != nil:
		return only(Failure.says("%v", d.err).mend("look in its log, which for the service is the journal", journal))
	}

	s := d.status
	findings := only(OK.says("launcherd %s is running, as pid %d", s.Version, s.PID))
	if s.Version != version.Number {
		findings = append(findings, Warning.says("launcherctl is %s, another release than the daemon", version.Number).mend("hand over to the installed one", "launcherctl reload"))
	}
	if s.Configuration.Notice != "" {
		findings = append(findings, Warning.says("%s", s.Configuration.Notice).quoting(s.Configuration.Cause))
	} else if d.outdated {
		findings = append(findings, Warning.says("the configuration has changed since launcherd read it").mend("put it in force", "launcherctl apply"))
	}
	if s.Inventory.Error != "" {
		findings = append(findings, Warning.says("the daemon's last look at the devices failed: %s", s.Inventory.Error))
	}
	for _, m := range s.Models {
		findings = append(findings, judgeModel(m)...)
	}
	for _, p := range s.Plugins {
		if p.State == "failed" {
			findings = append(findings, Warning.says("plugin %q has failed, so the built-in policy routes", p.Name).quoting(p.Error).mend("see what has happened", "launcherctl events"))
		}
	}
	return findings
}

// judgeModel tells each trouble once, however many replicas have it.
func judgeModel(m api.Model) (findings []Finding) {
	level, told := Failure, map[string]bool{}
	if m.State == "ready" || m.State == "degraded" {
		level = Warning
	}
	for _, w := range m.Workers {
		switch {
		case w.Error != "" && w.State != fleet.Ready && !told[w.Error]:
			told[w.Error] = true
			logs := shell.Line("launcherctl", "logs", w.ID)
			if w.State != fleet.Failed && w.State != fleet.Waiting && w.Attempt > 1 { // the next attempt is under way
				logs += fmt.Sprint(" --attempt ", w.Attempt-1)
			}
			findings = append(findings, level.says("%s has failed: %s", w.ID, w.Error).quoting(w.ErrorLine).mend("for all that the engine said, read its log", logs))
		case w.Blocked && w.Error == "" && !told[w.Detail]:
			told[w.Detail] = true
			findings = append(findings, level.says("%s cannot start: %s", w.ID, w.Detail).mend("see who has the devices", "launcherctl devices"))
		}
	}
	if m.State == "stopped" {
		return only(Warning.says("%s has been stopped", m.Name).mend("start it", shell.Line("launcherctl", "start", m.Name)))
	}
	return orElse(findings, OK.says("%s is %s", m.Name, m.State))
}
