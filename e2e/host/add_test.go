//go:build real

package host

import (
	"testing"

	"launcherd/internal/expect"
)

func TestWhatRootAddsAndPullsIsTheServicesToUse(t *testing.T) {
	t.Parallel()
	b := boot(t)
	b.install()
	b.sh("useradd -m alice; chmod 700 /root")
	b.write("/opt/venv/bin/vllm", "755", "#!/bin/sh\nexec "+enginesim+` "$@"`)
	b.write("/root/old.service", "600", "[Service]\nEnvironment=HF_TOKEN=the-services\nExecStart=/opt/venv/bin/vllm serve org/sim --port 8000")
	expect.Contains(t, b.try("--user", "alice", "launcherctl", "add", "sim", "--", "vllm", "serve", "org/sim").stderr, "use sudo")
	expect.Contains(t, b.sh("cd /root; umask 077; launcherctl add sim old.service"), "sudo launcherctl apply")
	expect.Equal(t, "owners and modes", b.sh("cd /etc/launcherd/conf.d; stat --format='%U %a' sim.env sim.toml"), "launcherd 600\nroot 644")

	// This stands in for the hub's library.
	b.write("/usr/local/bin/python3", "755", `#!/bin/sh
		cache=${HF_HOME:-$HOME/.cache/huggingface}; mkdir -p $cache; echo $HF_TOKEN >$cache/pulled
		echo '{"done": 1, "total": 1, "detail": "abc"}'`)
	pull := func(cache string) {
		t.Helper()
		expect.Contains(t, b.sh("cd /root; umask 077; TMPDIR=/root HF_HOME=/root/hf HF_TOKEN=roots launcherctl pull sim"), cache+"/hub/models--org--sim")
		expect.Equal(t, "the download", b.sh("cd "+cache+"; stat --format='%U %a' pulled; cat pulled"), "launcherd 644\nthe-services")
	}
	expect.Contains(t, b.try("--user", "alice", "launcherctl", "pull", "sim").stderr, "use sudo")
	pull("/var/lib/launcherd/home/.cache/huggingface")
	b.write("/etc/systemd/system/launcherd.service.d/cache.conf", "644", "[Service]\nEnvironment=\"OTHER=a b\" HF_HOME=/srv/hf")
	b.sh("install -d -o launcherd /srv/hf; systemctl daemon-reload")
	pull("/srv/hf")

	expect.Contains(t, b.run("launcherctl", "apply"), "sim is ready")
	b.run("launcherctl", "remove", "sim")
	expect.Equal(t, "the files left", b.run("ls", "-A", "/etc/launcherd/conf.d"), "")
}
