//go:build real

package host

import (
	"slices"
	"strings"

	"launcherd/internal/api"
	"launcherd/internal/fleet"
)

const (
	mainConfig  = "/etc/launcherd/launcherd.toml"
	modelConfig = "/etc/launcherd/conf.d/sim.toml"
)

// simulate configures the model "sim", with two simulated workers that leave stubborn children behind.
func (b *box) simulate(args string) {
	b.t.Helper()
	b.write(modelConfig, "644", `
		[runtimes.default]
		command = ["`+enginesim+`"]
		env = { HF_HUB_OFFLINE = 1, ENGINESIM_FAULTS = "children" }
		[models.sim]
		model = "org/sim"
		replicas = 2
		args = "`+args+`"`)
}

func (b *box) property(name string) string {
	b.t.Helper()
	return b.run("systemctl", "show", "--value", "--property", name, "launcherd")
}

// awaitReady waits until every worker of the only model is ready, and returns their PIDs.
func (b *box) awaitReady() (pids []int) {
	b.t.Helper()
	b.await("the workers are ready", func() bool {
		o := b.try("launcherctl", "status", "--json")
		if o.code != 0 {
			return false
		}
		pids = nil
		for _, m := range decode[api.Status](b.t, o.stdout).Models {
			for _, w := range m.Workers {
				if w.State != fleet.Ready {
					return false
				}
				pids = append(pids, w.PID)
			}
		}
		return pids != nil
	})
	return pids
}

// processes lists the living processes of the service's user.
func (b *box) processes() []string {
	b.t.Helper()
	lines := slices.Collect(strings.Lines(b.try("ps", "--user", "launcherd", "--format", "state=,pid=,args=").stdout))
	return slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "Z") })
}

// repack returns the package under test with a later version, after a script has edited its files.
func (b *box) repack(script string) string {
	b.t.Helper()
	return b.sh(`cd "$(mktemp -d)"
		dpkg-deb --raw-extract ` + deb + ` files
		sed -i 's/^Version: .*/&+later/' files/DEBIAN/control
		(cd files; ` + script + `)
		dpkg-deb -Znone --build files later.deb >&2
		realpath later.deb`)
}
