//go:build real

package host

import (
	"fmt"
	"path"
	"testing"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

func TestA1ACgroupEndsWhatEscapesAKilledShim(t *testing.T) {
	t.Parallel()
	b := boot(t)
	// The stray has no mark, and neither the engine's group nor its session.
	b.write("/opt/engine", "755", "#!/bin/sh\nenv -i setsid sleep 6000 >/dev/null 2>&1 &\necho $! >/tmp/stray\nexec "+enginesim+` "$@"`)
	b.write("/etc/launcherd/conf.d/m.toml", "644", "runtimes.default.command = ['/opt/engine']\nmodels.m = { model = 'org/m', env.HF_HUB_OFFLINE = 1 }")
	b.install()

	// ready returns the engine's process, and checks that its cgroup is the only one.
	ready := func(attempt int) (engine string) {
		t.Helper()
		b.await(fmt.Sprint("attempt ", attempt, " is ready"), func() bool {
			o := b.try("launcherctl", "status", "--json")
			if o.code != 0 {
				return false
			}
			for _, w := range decode[api.Status](t, o.stdout).Models[0].Workers {
				if w.State == fleet.Ready && w.Attempt == attempt {
					engine = fmt.Sprint(w.PID)
				}
			}
			return engine != ""
		})
		cgroup := b.run("grep", "^0::", "/proc/"+engine+"/cgroup")
		expect.Contains(t, cgroup, fmt.Sprintf("/launcherd.service/worker-m.0-%d-", attempt))
		expect.Equal(t, "the cgroups", b.run("find", "/sys/fs/cgroup", "-name", "worker-*", "-printf", `%f\n`), path.Base(cgroup))
		return engine
	}
	killShim := func(attempt int) {
		t.Helper()
		engine := ready(attempt)
		stray := b.run("cat", "/tmp/stray")
		b.sh("kill -0 " + stray + "; kill -KILL $(awk '/^PPid/ {print $2}' /proc/" + engine + "/status)")
		ready(attempt + 1)
		expect.Equal(t, "the stray's command", b.try("cat", "/proc/"+stray+"/cmdline").stdout, "")
	}
	daemon := func() string { return b.run("systemctl", "show", "--value", "--property=MainPID", "launcherd") }

	killShim(1)
	b.run("systemctl", "reload", "launcherd")
	killShim(2)

	killed := daemon()
	b.sh("kill -KILL " + killed)
	b.await("another daemon runs", func() bool { pid := daemon(); return pid != killed && pid != "0" })
	killShim(3)

	// An engine ends while no daemon looks, which leaves its cgroup empty.
	engine, frozen := ready(4), daemon()
	b.sh("kill -STOP " + frozen + "; kill -KILL " + engine)
	b.await("its shim has ended", func() bool {
		return b.run("find", "/sys/fs/cgroup", "-path", "*/worker-*/cgroup.procs", "-exec", "cat", "{}", "+") == ""
	})
	b.sh("kill -KILL " + frozen)
	ready(5)

	b.run("systemctl", "stop", "launcherd")
	expect.Equal(t, "the cgroups after a stop", b.run("find", "/sys/fs/cgroup", "-name", "worker-*"), "")
}
