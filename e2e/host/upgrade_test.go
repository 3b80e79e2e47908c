//go:build real

package host

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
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
	finish, load := b.holdRequest(), b.startLoad()

	daemons := map[string]bool{b.property("MainPID"): true}
	for range 20 {
		b.run("systemctl", "reload", "launcherd")
		daemons[b.property("MainPID")] = true
	}
	b.run("dpkg", "-i", later)
	daemons[b.property("MainPID")] = true
	load.finish()
	must(t, finish())

	equal(t, "daemons that served", len(daemons), 22)
	equal(t, "the daemon's program", b.run("readlink", "/proc/"+b.property("MainPID")+"/exe"), "/usr/bin/launcherd") // not "(deleted)"
	equal(t, "the workers", b.awaitReady(), workers)
	equal(t, "restarts by systemd", b.property("NRestarts"), "0")
	contains(t, b.run("cat", mainConfig), "# Mine.")
	b.await("the older daemons have left", func() bool { return b.run("pgrep", "--count", "--full", "^/usr/bin/launcherd --config") == "1" })
}

func TestAReloadFollowedAtOnceByApplyLosesNoRequest(t *testing.T) {
	t.Parallel()
	b, before := serving(t)
	load := b.startLoad()
	for _, args := range []string{"--max-num-seqs 64", "--max-num-seqs 32"} {
		b.simulate(args)
		b.sh("systemctl reload launcherd; launcherctl apply")
		after := b.awaitReady()
		if len(after) != 2 || slices.ContainsFunc(after, func(pid int) bool { return slices.Contains(before, pid) }) {
			t.Errorf("the workers were %v, and with %s are %v", before, args, after)
		}
		before = after
	}
	load.finish()
}

func TestAFailedUpgradeIsLoudAndTheOldDaemonServesOn(t *testing.T) {
	t.Parallel()
	b, workers := serving(t)
	broken := b.repack(`printf '#!/bin/sh\necho cannot run here >&2; exit 1' >usr/bin/launcherd`)
	daemon, load := b.property("MainPID"), b.startLoad()

	o := b.try("dpkg", "-i", broken)
	equal(t, "dpkg's exit status", o.code, 1)
	contains(t, o.stderr, "cannot run here", "The old one is still serving")
	equal(t, "the daemon", b.property("MainPID"), daemon)
	b.run("launcherctl", "restart", "sim/1") // it can still start workers, whatever is on the disk
	equal(t, "the other worker", b.awaitReady()[0], workers[0])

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
	contains(t, b.try("dpkg", "-i", b.repack(":")).all(), mainConfig+":2", "did you mean listen?")
	load.finish()
	equal(t, "the workers", b.awaitReady(), workers)
}

func TestAKilledDaemonRefusesNoConnection(t *testing.T) {
	t.Parallel()
	b, workers := serving(t)
	b.run("systemctl", "reload", "launcherd") // a successor must be watched as the first daemon is
	for range 3 {
		daemon, load, client := b.property("MainPID"), b.startLoad(), b.client(false)
		killed := time.Now()
		b.sh("kill -KILL " + daemon + "; while [ -e /proc/" + daemon + " ]; do sleep 0.01; done")
		must(t, stream(client, "Hello"))
		t.Logf("a new stream was whole %v after SIGKILL", time.Since(killed).Round(time.Millisecond))

		load.awaitMore()
		load.stop()
		// Each client loses the stream that it had, and no other.
		if err := errors.Join(load.failures...); errors.Is(err, syscall.ECONNREFUSED) || len(load.failures) > 8 {
			t.Errorf("failures:\n%v", err)
		}
	}
	equal(t, "the workers", b.awaitReady(), workers)
}

func TestRestartReloadsTheModelsAndStopDrainsThenLeavesNoProcess(t *testing.T) {
	t.Parallel()
	b, before := serving(t)
	b.run("systemctl", "restart", "launcherd")
	if after := b.awaitReady(); slices.Contains(after, before[0]) || slices.Contains(after, before[1]) {
		t.Errorf("the workers were %v, and are %v", before, after)
	}
	b.await("the status line names the workers", func() bool { return strings.Contains(b.property("StatusText"), "2") })
	b.await("the journal has each worker's events", func() bool {
		return b.run("journalctl", "--quiet", "--output=cat", "--output-fields=LAUNCHERD_MODEL", "--lines=1", "LAUNCHERD_WORKER=sim/1") == "sim"
	})

	finish := b.holdRequest()
	b.run("systemctl", "reload", "launcherd") // which leaves the request with an older daemon
	b.run("systemctl", "stop", "--no-block", "launcherd")
	b.await("it is stopping", func() bool { return b.property("ActiveState") == "deactivating" })
	must(t, finish())
	b.run("systemctl", "stop", "launcherd")

	equal(t, "the result", b.property("Result"), "success")
	equal(t, "processes", strings.Join(b.processes(), ""), "")
	if err := stream(b.client(false), "Hello"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a request to the stopped service: %v", err)
	}
}
