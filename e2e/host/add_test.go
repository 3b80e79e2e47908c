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

func TestMovingInFromAServiceThatStillRuns(t *testing.T) {
	t.Parallel()
	b := boot(t)
	b.sh("useradd -m ana; echo 'ana ALL=NOPASSWD: ALL' >/etc/sudoers.d/ana")
	b.write("/opt/venv/bin/vllm", "755", "#!/bin/sh\nexec "+enginesim+` "$@"`)
	b.write("/etc/systemd/system/vllm.service", "644",
		"[Service]\nUser=ana\nEnvironment=HF_HUB_OFFLINE=1\nExecStart=/opt/venv/bin/vllm serve org/sim --host 0.0.0.0 --port 8000")
	b.run("systemctl", "start", "vllm")
	b.await("the old server answers", func() bool { return b.try("curl", "-fsS", "127.0.0.1:8000/health").code == 0 })
	b.install()
	ana := func(argv ...string) string { return b.try(as("ana", argv...)...).all() }

	expect.Contains(t, ana("launcherctl", "status"), "is not running", "sudo launcherctl doctor")
	expect.Contains(t, ana("sudo", "launcherctl", "doctor", "-o", "bundle.tar.gz"), "vllm.service does not start it again", "sudo launcherctl runtime install")
	expect.Equal(t, "the bundle", b.run("stat", "--format=%U:%G %a", "/home/ana/bundle.tar.gz"), "ana:ana 600")
	expect.Contains(t, ana("launcherctl", "runtime", "install", "--target", "cpu"), "for your own jobs") // and fails, for want of Python

	b.run("systemctl", "disable", "--now", "launcherd")
	expect.Contains(t, ana("sudo", "launcherctl", "add", "--dry-run", "pasted", "vllm serve ~/m"), `model = "/home/ana/m"`)
	expect.Contains(t, ana("sudo", "launcherctl", "add", "sim", "/etc/systemd/system/vllm.service"), "lets in no other host")
	b.write("/etc/launcherd/old.key", "640", "sk-the-old-servers-key\n")
	b.write(mainConfig, "644", "[keys.old]\nfile = 'old.key'")
	b.sh("systemctl stop vllm; systemctl enable --now launcherd")
	expect.Contains(t, b.run("launcherctl", "apply"), "sim is ready")
	expect.Contains(t, ana("OPENAI_API_KEY=sk-the-old-servers-key", "launcherctl", "chat", "sim", "Hello"), "simulated reply")
}
