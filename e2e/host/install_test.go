//go:build real

package host

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"launcherd/internal/expect"
	"launcherd/internal/systemd"
)

func TestThePackageStartsWithNoModelAndNoDriver(t *testing.T) {
	t.Parallel()
	b := boot(t)
	b.install()
	expect.Equal(t, "the service", b.run("systemctl", "is-active", "launcherd"), "active")
	expect.Equal(t, "at boot", b.run("systemctl", "is-enabled", "launcherd"), "enabled")
	expect.Equal(t, "the gateway", b.run("curl", "-so/dev/null", "-w%{http_code}", "127.0.0.1:8000/health"), "200")
	expect.Equal(t, "faults in the units", b.sh("systemd-analyze verify --man=no launcherd.service 2>&1"), "")

	const environment = repository + "/internal/systemd/testdata/environment"
	given := map[string]string{}
	for entry := range strings.SplitSeq(b.run("systemd-run", "--quiet", "--pipe", "--property=EnvironmentFile="+environment, "env", "--null"), "\x00") {
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "T_") {
			given[name] = value
		}
	}
	expect.Equal(t, "an environment file", systemd.ParseEnvironment(b.run("cat", environment)), given)

	expect.Contains(t, b.run("zcat", "/usr/share/man/man1/launcherctl-key-add.1.gz"), "--priority")
	expect.Contains(t, b.run("bash", "-ec", ". /usr/share/bash-completion/completions/launcherctl; complete -p"), "launcherctl")
}

func TestAnAdministratorSetsTheServiceUp(t *testing.T) {
	t.Parallel()
	b := boot(t)
	b.install()
	b.sh(`useradd -m -G launcherd member; useradd -m stranger`)

	// Python, pip and uv are fakes here, and the vLLM that they install is the simulator.
	b.write("/usr/local/bin/tool", "755", `#!/bin/sh
		[ "${0##*/}" != vllm ] || exec `+enginesim+` "$@"
		. `+repository+`/internal/install/testdata/fake-tool.sh`)
	b.sh(`ln -s tool /usr/local/bin/python3; ln -s tool /usr/local/bin/gcc; mount -t tmpfs -o size=20G,mode=755 disk /opt`)
	installed := b.sh(`umask 077; sudo FAKE=/usr/local/bin launcherctl runtime install --target cuda`)
	expect.Contains(t, installed, "/opt/launcherd/runtimes/default/bin/vllm")

	b.sh(`umask 077; echo HF_HUB_OFFLINE=1 >/etc/launcherd/secrets.env`)
	b.write(modelConfig, "644", "[models.sim]\nmodel = 'org/sim'\nenv_file = '../secrets.env'\nenv.HF_HUB_OFFLINE = 1")
	refused := b.try("sudo", "launcherctl", "check")
	expect.Equal(t, "check, of a file that only root can read", refused.code, 2)
	expect.Contains(t, refused.stderr, "secrets.env", "permission denied")
	expect.Contains(t, b.try("sudo", "launcherctl", "doctor").stdout,
		"user launcherd cannot read /etc/launcherd/secrets.env", "sudo chmod g+r /etc/launcherd/secrets.env", "the running daemon may ")
	b.run("chmod", "g+r", "/etc/launcherd/secrets.env")
	expect.Contains(t, b.run("sudo", "launcherctl", "check"), "is valid: 1 model")
	expect.Contains(t, b.run("sudo", "launcherctl", "plan"), "/opt/launcherd/runtimes/default/bin/vllm serve org/sim")

	b.run("sudo", "launcherctl", "apply")
	key := b.sh(`umask 077; sudo launcherctl key add team`)
	client := b.client(false)
	if err := stream(client, "Hello"); err == nil || !strings.Contains(err.Error(), http.StatusText(http.StatusUnauthorized)) {
		t.Errorf("without the key: %v", err)
	}
	expect.Contains(t, b.run("curl", "-sS", "--oauth2-bearer", key, "127.0.0.1:8000/v1/models"), `"sim"`)

	for _, command := range []string{"status", "check", "plan", "logs", "restart"} {
		b.run("--user", "member", "launcherctl", command)
	}
	expect.Contains(t, b.run("--user", "stranger", "launcherctl", "status"), "sim/0", "ready")
	expect.Contains(t, b.try("--user", "stranger", "launcherctl", "stop", "sim").stderr, "its group (launcherd)")
	expect.Contains(t, b.try("--user", "stranger", "cat", "/etc/launcherd/keys/team").stderr, "Permission denied")

	expect.Contains(t, b.try("--user", "stranger", "launcherctl", "doctor").stdout, "unchecked  you may not read all of", "sim is ready")
	b.run("systemctl", "stop", "launcherd")
	expect.Contains(t, b.sh("ulimit -n 100; launcherctl doctor --bundle -o /root/bundle.tar.gz"),
		"the service may ", "user launcherd can use the configuration", "127.0.0.1:8000 is free")
	expect.Equal(t, "the bundle", b.run("stat", "--format=%U:%G %a", "/root/bundle.tar.gz"), "root:root 600")
	expect.Contains(t, b.run("tar", "-xOf", "/root/bundle.tar.gz"), "sim/0 is ready after")
}

func TestC8C9TheSandboxLeavesAnEngineWhatItNeeds(t *testing.T) {
	t.Parallel()
	b := boot(t)
	// Like NVIDIA's, this makes a device file, which only root may do. No driver has major 120, so opening it gives ENXIO.
	b.write("/usr/bin/nvidia-modprobe", "755", "#!/bin/sh\nmknod -m 660 /dev/nvidia-uvm c 120 0 && chgrp video /dev/nvidia-uvm")
	b.sh(`useradd -m alice; chmod 711 /home/alice; install -d -m 777 /data /home/alice/cache /usr/local/open`)
	b.write("/home/alice/venv/bin/vllm", "755", `#!/bin/sh
		cat /dev/nvidia-uvm
		for folder in /data /home/alice/cache /dev/shm "$HOME" "$TMPDIR" /usr/local/open; do
			cp /bin/true "$folder/kernel" && "$folder/kernel" && echo "compiled in $folder"
		done
		grep -E '^(NoNewPrivs|CapBnd|Seccomp):' /proc/self/status
		echo "PATH=$PATH"
		echo "files withheld: $(($(ulimit -Hn) - $(ulimit -Sn)))."
		exec `+enginesim+` "$@"`)
	b.write(modelConfig, "644", "runtimes.default.command = '/home/alice/venv/bin/vllm'\nmodels.sim = { model = 'org/sim', env.HF_HUB_OFFLINE = 1 }")
	b.install()
	b.awaitReady()

	expect.Contains(t, b.run("launcherctl", "logs", "sim", "--lines", "100"),
		"/dev/nvidia-uvm: No such device or address",
		"compiled in /data", "compiled in /home/alice/cache", "compiled in /dev/shm", "compiled in /var/lib/launcherd/home", "compiled in /tmp/",
		"/usr/local/open/kernel': Read-only file system", "NoNewPrivs:\t1", "CapBnd:\t0000000000000000", "Seccomp:\t2",
		"PATH=/home/alice/venv/bin:", "files withheld: 0.")
	expect.Equal(t, "LimitMEMLOCK", b.property("LimitMEMLOCK"), "infinity") // which a container cannot grant
}

func TestAConfigurationThatIsBrokenAtInstallationIsNamedAndServesOnceMended(t *testing.T) {
	t.Parallel()
	b := boot(t)
	b.write(modelConfig, "644", "[models.sim]\nmodl = 'org/sim'")
	o := b.try("dpkg", "-i", deb)
	expect.Equal(t, "dpkg's exit status", o.code, 0)
	expect.Contains(t, o.all(), modelConfig+":2", "did you mean model?")

	b.simulate("")
	b.awaitReady()
}

func TestAPortThatIsTakenAtInstallationIsNamedAndTriedAgainAtLeisure(t *testing.T) {
	t.Parallel()
	b := boot(t)
	b.write("/etc/systemd/system/other.socket", "644", "[Socket]\nListenStream=8000\nService=systemd-hostnamed.service")
	b.run("systemctl", "start", "other.socket")
	began := time.Now()
	o := b.try("dpkg", "-i", deb)
	expect.Equal(t, "dpkg's exit status", o.code, 0)
	expect.Contains(t, o.stderr, "127.0.0.1:8000: bind: address already in use", "`gateway.listen`", "disable --now launcherd")
	b.await("systemd has tried again", func() bool { return decode[int](t, b.property("NRestarts")) >= 2 })
	if took := time.Since(began); took < 4*time.Second { // no machine is too slow for this
		t.Errorf("three starts in %v, which floods the journal", took)
	}

	b.write(mainConfig, "644", "gateway.listen = '127.0.0.1:8001'")
	b.await("it starts", func() bool { return b.property("ActiveState") == "active" })
	expect.Contains(t, b.run("launcherctl", "status"), "127.0.0.1:8001")
}

func TestRemovalLeavesNoProcessAndPurgeLeavesTheModels(t *testing.T) {
	t.Parallel()
	b := boot(t)
	b.simulate("")
	b.write("/etc/launcherd/conf.d/cache.toml", "644", `runtimes.other = { command = "/bin/true", env = { HF_HOME = "/data/my models" } }`)
	b.install()
	b.run("launcherctl", "key", "add", "team")
	b.awaitReady()
	models := []string{"/var/lib/launcherd/home/.cache/huggingface/hub/weights", "/var/lib/launcherd/mine/config.json"}
	for _, file := range models {
		b.write(file, "644", "")
	}

	// The worst case: the daemon is dead, so it cannot stop its workers.
	b.write("/etc/systemd/system/launcherd.service.d/dead.conf", "644", "[Service]\nRestart=no")
	b.sh("systemctl daemon-reload; kill -KILL " + b.property("MainPID"))
	b.await("the daemon is dead", func() bool { return b.property("ActiveState") == "failed" })
	expect.Contains(t, b.run("dpkg", "--remove", "launcherd"), "models are kept in /data/my models")
	b.await("no process is left", func() bool { return len(b.processes()) == 0 })

	b.sh("rm -r /etc/systemd/system/launcherd.service.d")
	b.install() // on the configuration that removal has kept
	b.awaitReady()

	expect.Contains(t, b.run("dpkg", "--purge", "launcherd"), "models are kept in /var/lib/launcherd/home/.cache/huggingface")
	expect.Equal(t, "processes", len(b.processes()), 0)
	left := b.sh(`find /etc /run /tmp /usr /var/lib/launcherd -path '*launcherd*' ! -type d ! -path '/run/systemd/*' | sort`)
	expect.Equal(t, "the files that are left", strings.Fields(left), models)
}
