//go:build real

package host

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"launcherd/internal/expect"
)

func TestA8AKilledDaemonRefusesNoConnection(t *testing.T) {
	t.Parallel()
	b, workers := serving(t)
	b.run("systemctl", "reload", "launcherd") // a successor must be watched as the first daemon is
	// A busy machine can slow any one recovery, but a delay of ours would slow them all.
	for kills, fastest := 0, patience; kills < 3 || fastest > 2*time.Second; kills++ {
		if kills == 30 {
			t.Fatalf("the fastest recovery took %v", fastest)
		}
		daemon, load, client := b.property("MainPID"), b.startLoad(), b.client(false)
		killed := time.Now()
		b.sh("kill -KILL " + daemon + "; while [ -e /proc/" + daemon + " ]; do sleep 0.01; done")
		expect.OK(t, stream(client, "Hello"))
		took := time.Since(killed).Round(time.Millisecond)
		t.Logf("a new stream was whole %v after SIGKILL", took)
		fastest = min(fastest, took)

		load.awaitMore()
		load.stop()
		// Each client loses the stream that it had, and no other.
		if err := errors.Join(load.failures...); errors.Is(err, syscall.ECONNREFUSED) || len(load.failures) > 8 {
			t.Errorf("failures:\n%v", err)
		}
	}
	expect.Equal(t, "the workers", b.awaitReady(), workers)
}

func TestRestartReloadsTheModelsAndStopDrainsThenLeavesNoProcess(t *testing.T) {
	t.Parallel()
	b, before := serving(t)
	b.run("systemctl", "restart", "launcherd")
	if after := b.awaitReady(); slices.Contains(after, before[0]) || slices.Contains(after, before[1]) {
		t.Errorf("the workers were %v, and are %v", before, after)
	}
	b.await("the status line names the workers", func() bool { return b.property("StatusText") == "1 of 1 models ready, 2 of 2 workers" })
	b.await("the journal has each worker's events", func() bool {
		return b.run("journalctl", "--quiet", "--output=cat", "--output-fields=LAUNCHERD_MODEL", "--lines=1", "LAUNCHERD_WORKER=sim/1") == "sim"
	})

	finish := b.holdRequest()
	b.run("systemctl", "reload", "launcherd") // which leaves the request with an older daemon
	b.run("systemctl", "stop", "--no-block", "launcherd")
	b.await("it is stopping", func() bool { return b.property("ActiveState") == "deactivating" })
	expect.OK(t, finish())
	b.run("systemctl", "stop", "launcherd")

	expect.Equal(t, "the result", b.property("Result"), "success")
	expect.Equal(t, "processes", strings.Join(b.processes(), ""), "")
	if err := stream(b.client(false), "Hello"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a request to the stopped service: %v", err)
	}
}

func TestTheWatchdogEndsAFrozenDaemonAndNotItsWorkers(t *testing.T) {
	t.Parallel()
	b := boot(t)
	b.simulate("")
	b.write("/etc/systemd/system/launcherd.service.d/impatient.conf", "644", "[Service]\nWatchdogSec=10s")
	b.install()
	workers := b.awaitReady()
	b.run("systemctl", "reload", "launcherd")
	fed := b.property("WatchdogTimestampMonotonic")
	b.await("the successor feeds the watchdog", func() bool { return b.property("WatchdogTimestampMonotonic") != fed })

	frozen := b.property("MainPID")
	b.sh("kill -STOP " + frozen)
	// systemd thaws the daemon to abort it, so until it has gone it could take a request and cut it off.
	b.await("systemd has ended it", func() bool { return b.property("MainPID") != frozen })
	expect.OK(t, stream(b.client(false), "Hello"))
	b.await("the journal says why", func() bool {
		journal := b.run("journalctl", "--unit=launcherd")
		return strings.Contains(journal, "Watchdog timeout") && strings.Contains(journal, "goroutine 1 ")
	})
	expect.Equal(t, "the workers", b.awaitReady(), workers)
}

func TestAfterAPowerCutTheLastGoodConfigurationServesInPlaceOfABrokenOne(t *testing.T) {
	t.Parallel()
	b, _ := serving(t)
	b.simulate("--seed 7")
	b.run("launcherctl", "apply")
	b.write(modelConfig, "644", "[models.sim\n")
	b.cutPower()

	workers := b.awaitReady()
	expect.OK(t, stream(b.client(false), "Hello"))
	expect.Equal(t, "engines with the last good flags", b.run("pgrep", "--count", "--full", "enginesim serve .* --seed 7"), "2")
	expect.Contains(t, b.run("launcherctl", "status"), "the last good configuration serves", modelConfig+":1")
	expect.Contains(t, b.run("journalctl", "--boot", "--unit=launcherd", "--priority=warning"), modelConfig+":1")
	b.await("systemd's status says so", func() bool { return strings.Contains(b.property("StatusText"), "last good configuration") })

	b.simulate("--seed 7")
	expect.Contains(t, b.run("launcherctl", "apply"), "Nothing had to restart")
	expect.Equal(t, "the workers", b.awaitReady(), workers)
	b.await("systemd's status is plain again", func() bool { return b.property("StatusText") == "1 of 1 models ready, 2 of 2 workers" })
}
