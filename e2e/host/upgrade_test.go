//go:build real

package host

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

// serving returns a box whose service is serving the model "sim", and the PIDs of its workers.
func serving(t *testing.T) (*box, []int) {
	t.Helper()
	b := boot(t)
	b.simulate("")
	b.install()
	return b, b.awaitReady()
}

// holdRequest returns once a request is at a worker, where it stays until the returned function lets it finish.
func (b *box) holdRequest() (finish func() error) {
	b.t.Helper()
	done, client := make(chan error, 1), b.client(false)
	go func() { done <- stream(client, "[[sim:hold:/run/released]]") }()
	b.await("the request is held", func() bool { return strings.Contains(b.run("launcherctl", "status", "--json"), `"in_flight": 1`) })
	return func() error {
		b.run("touch", "/run/released")
		return <-done
	}
}

func TestReloadsAndAnUpgradeLoseNoRequestAndNoWorker(t *testing.T) {
	t.Parallel()
	b, workers := serving(t)
	later := b.repack("touch usr/share/doc/launcherd/later")
	b.sh("echo '# Mine.' >>" + mainConfig)
	b.write("/etc/launcherd/conf.d/log.toml", "644", "gateway.access_log = '/var/log/launcherd/access.log'")
	b.run("launcherctl", "apply")
	finish, load := b.holdRequest(), b.startLoad()

	daemons := map[string]bool{b.property("MainPID"): true}
	for range 20 {
		b.run("systemctl", "reload", "launcherd")
		daemons[b.property("MainPID")] = true
	}
	b.run("dpkg", "-i", later)
	daemons[b.property("MainPID")] = true
	load.finish()
	expect.OK(t, finish())

	expect.Equal(t, "daemons that served", len(daemons), 22)
	expect.Equal(t, "the daemon's program", b.run("readlink", "/proc/"+b.property("MainPID")+"/exe"), "/usr/bin/launcherd") // not "(deleted)"
	expect.Equal(t, "the workers", b.awaitReady(), workers)
	expect.Equal(t, "restarts by systemd", b.property("NRestarts"), "0")
	expect.Contains(t, b.run("cat", mainConfig), "# Mine.")
	b.await("the older daemons have left", func() bool { return b.run("pgrep", "--count", "--full", "^/usr/bin/launcherd --config") == "1" })
	b.await("the access log has every request", func() bool {
		return b.run("grep", "-c", `"worker":"sim/.*"status":200`, "/var/log/launcherd/access.log") == fmt.Sprint(load.count()+1)
	})
}

func TestAReloadFollowedAtOnceByApplyLosesNoRequest(t *testing.T) {
	t.Parallel()
	b, before := serving(t)
	load := b.startLoad()
	for i, script := range []string{
		"systemctl reload launcherd; launcherctl apply",
		"launcherctl apply & systemctl reload launcherd; wait $!",
	} {
		b.simulate(fmt.Sprint("--seed ", i))
		b.sh(script)
		after := b.awaitReady()
		if len(after) != 2 || slices.ContainsFunc(after, func(pid int) bool { return slices.Contains(before, pid) }) {
			t.Errorf("the workers were %v, and after %q are %v", before, script, after)
		}
		before = after
	}
	load.finish()
}

func TestAnUpgradeInTheMiddleOfAChangeLoadsNoWorkerTwice(t *testing.T) {
	t.Parallel()
	b, _ := serving(t)
	later, load := b.repack(":"), b.startLoad()
	b.sh("sed -i 's|children|&;wait-for:/run/loaded|' " + modelConfig)
	apply := b.command("launcherctl", "apply")
	expect.OK(t, apply.Start())
	var loading int
	b.await("a new worker loads", func() bool {
		for _, w := range decode[api.Status](t, b.run("launcherctl", "status", "--json")).Models[0].Workers {
			if w.State == fleet.Starting {
				loading = w.PID
			}
		}
		return loading != 0
	})

	b.run("dpkg", "-i", later)
	b.run("touch", "/run/loaded")
	expect.OK(t, apply.Wait())
	load.finish()
	if workers := b.awaitReady(); !slices.Contains(workers, loading) {
		t.Errorf("the workers are %v, without %d", workers, loading)
	}
}

func TestAFailedUpgradeIsLoudAndTheOldDaemonServesOn(t *testing.T) {
	t.Parallel()
	b, workers := serving(t)
	broken := b.repack(`printf '#!/bin/sh\necho cannot run here >&2; exit 1' >usr/bin/launcherd`)
	daemon, load := b.property("MainPID"), b.startLoad()

	o := b.try("dpkg", "-i", broken)
	expect.Equal(t, "dpkg's exit status", o.code, 1)
	expect.Contains(t, o.stderr, "cannot run here", "The old one is still serving")
	expect.Equal(t, "the daemon", b.property("MainPID"), daemon)
	b.run("launcherctl", "restart", "sim/1") // it can still start workers, whatever is on the disk
	expect.Equal(t, "the other worker", b.awaitReady()[0], workers[0])

	b.install()
	if b.property("MainPID") == daemon {
		t.Error("the mended package did not take over")
	}
	load.finish()
}

func TestAnUpgradeNamesABrokenConfigurationAndServesOn(t *testing.T) {
	t.Parallel()
	b, workers := serving(t)
	load := b.startLoad()
	b.write(mainConfig, "644", "[gateway]\nlisen = 9000")
	o := b.try("dpkg", "-i", b.repack(":"))
	expect.Equal(t, "dpkg's exit status", o.code, 1)
	expect.Contains(t, o.stderr, mainConfig+":2", "did you mean listen?", "dpkg --configure launcherd")

	b.write(mainConfig, "644", "")
	b.run("dpkg", "--configure", "launcherd")
	load.finish()
	expect.Equal(t, "the workers", b.awaitReady(), workers)
}
