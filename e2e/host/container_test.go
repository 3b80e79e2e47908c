//go:build real

package host

import (
	"regexp"
	"strings"
	"testing"

	"launcherd/internal/expect"
)

func TestAnImageServesOnceTheServiceIsAllowedWhatCheckPrints(t *testing.T) {
	t.Parallel()
	tools := prepared(t, "LAUNCHERD_TEST_APPTAINER")
	b := boot(t, "--bind-ro", tools+":/opt/apptainer")
	b.install()
	// The image is a folder, since a box has no device to mount a file with.
	b.sh(`ln -s /opt/apptainer/bin/apptainer /usr/local/bin
		mkdir -p /srv/image/usr/bin /srv/image/proc /srv/image/sys /srv/image/dev /srv/image/tmp /srv/image/etc /srv/image/var/tmp
		cp ` + enginesim + ` /srv/image/usr/bin/vllm
		ldd ` + enginesim + ` | grep -o '/[^ ]*' | xargs -r cp --parents -t /srv/image`)
	b.write(modelConfig, "644", `
		runtimes.default = { image = "/srv/image", env = { HF_HUB_OFFLINE = 1 } }
		models.sim.model = "org/sim"`)
	refused := b.try("launcherctl", "apply")
	expect.Contains(t, refused.stderr, "may not make containers", "launcherctl check")

	advice := b.try("launcherctl", "check").stderr
	expect.Contains(t, advice, "not allowed to use apptainer", "more of the kernel")
	b.sh(strings.Join(regexp.MustCompile(`(?m)^    .*`).FindAllString(advice, -1), "\n"))
	b.awaitReady()
	b.run("launcherctl", "chat", "hello")
	expect.Equal(t, "what check has left to say of it", strings.Contains(b.try("launcherctl", "check").stderr, "apptainer"), false)

	b.run("systemctl", "stop", "launcherd")
	expect.Equal(t, "the processes that are left", len(b.processes()), 0)
}
