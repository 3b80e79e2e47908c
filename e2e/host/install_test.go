//go:build real

package host

import "testing"

func TestThePackageStartsWithNoModelAndNoDriver(t *testing.T) {
	t.Parallel()
	b := boot(t)
	b.install()
	equal(t, "the service", b.run("systemctl", "is-active", "launcherd"), "active")
	equal(t, "at boot", b.run("systemctl", "is-enabled", "launcherd"), "enabled")
	b.await("it answers", func() bool { return b.try("launcherctl", "status").code == 0 })
}
