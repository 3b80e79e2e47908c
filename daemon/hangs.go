package daemon

import (
	"launcherd/internal/monitor"
	"launcherd/launcher"
)

// replaceHung acts on the monitor's verdicts. The worker leaves the routes first, so that
// its requests have somewhere else to go, and is then hung up on, since a frozen process is slow to kill.
func (t *traffic) replaceHung(l *launcher.Launcher) {
	t.monitor.OnHang(func(h monitor.Hang) {
		l.Hung(h.Attempt, h.Why)
		t.Cut(h.Address)
	})
}
