//go:build real

package host

import (
	"strings"
	"testing"

	"launcherd/internal/expect"
)

// mend runs the commands that a refused apply prints, which must name the parts.
func (b *box) mend(parts ...string) {
	b.t.Helper()
	refused := b.try("launcherctl", "apply")
	expect.Equal(b.t, "the exit status of apply", refused.code, 1)
	expect.Contains(b.t, refused.stderr, append(parts, "Nothing has been changed")...)
	for line := range strings.Lines(refused.stderr) {
		if command, ok := strings.CutPrefix(line, "    "); ok {
			b.run("bash", "-ec", command)
		}
	}
}

func TestApplyNamesAPathThatTheServiceCannotUseAndItsMendWorks(t *testing.T) {
	t.Parallel()
	b := boot(t)
	b.install()
	b.sh(`useradd -m alice; chmod 700 /home/alice; mkdir -p /data/models /usr/local/compiled`)
	b.write("/home/alice/venv/bin/vllm", "755", `#!/bin/sh
		mkdir -p "${VLLM_CACHE_ROOT:-$HOME}/kernels" && exec `+enginesim+` "$@"`)
	b.write("/data/models/my sim/config.json", "600", "{}")
	b.sh(`chown -R alice: /home/alice /data/models; chmod 700 /data/models`)

	const runtime, commit = "runtimes.default.command = '/home/alice/venv/bin/vllm'\n", "12fd25f77366fa6b3b4b768ec3050bf629380bac"
	const settings = runtime + "[models.sim]\nmodel = '/data/models/my sim'\n"
	b.write(modelConfig, "644", settings)
	b.mend("user launcherd cannot run", "/home/alice is closed", "cannot read the model, '/data/models/my sim'")
	expect.Contains(t, b.run("launcherctl", "apply"), "sim is ready")

	b.write(modelConfig, "644", settings+"env.VLLM_CACHE_ROOT = '/usr/local/compiled'")
	b.mend("the service's sandbox makes /usr/local/compiled read-only")
	expect.Contains(t, b.run("launcherctl", "apply"), "sim is ready")
	expect.Equal(t, "the cache's owner", b.run("stat", "--format=%U", "/usr/local/compiled/kernels"), "launcherd")

	b.sh(`umask 077; mkdir -p /data/hf/hub/models--org--sim; cd /data/hf/hub/models--org--sim; mkdir -p refs snapshots/` + commit + `
		printf ` + commit + ` >refs/main; cd snapshots/*; echo {} >config.json; touch model.safetensors`)
	b.write(modelConfig, "644", runtime+"models.sim = { model = 'org/sim', env = { HF_HOME = '/data/hf', HF_HUB_OFFLINE = 1 } }")
	b.mend("cannot read the hub's cache", "/data/hf is closed")
	expect.Contains(t, b.run("launcherctl", "apply"), "sim is ready")
	expect.Contains(t, b.run("launcherctl", "status"), commit)
}
