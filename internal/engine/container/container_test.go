package container

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

var gpus = []fleet.Device{{Index: 6, UUID: "GPU-6"}, {Index: 2, UUID: "GPU-2"}, {Index: 3, UUID: "GPU-3"}}

func run(c fleet.Container, source, dir string, flags ...string) Run {
	c.Image = "vllm:1"
	m := fleet.Model{Source: source, Runtime: fleet.Runtime{Command: []string{"vllm"}, Container: &c}}
	env, inherited := fleet.Env{}, fleet.Env{}
	for name, text := range map[string]string{"HF_TOKEN": "hush", "CUDA_VISIBLE_DEVICES": "6,2,3", "LD_LIBRARY_PATH": "/compat"} {
		env.Set(name, text)
	}
	for name, text := range map[string]string{"HOME": "/home/a", "https_proxy": "http://a:hush@proxy", "SSH_AUTH_SOCK": "/agent", "VLLM_CACHE_ROOT": "~/compiled"} {
		inherited.Set(name, text)
	}
	r := Around(m, fleet.Command{Argv: append([]string{"vllm", "serve", source}, flags...), Env: env, Dir: dir}, "/tmp/launcherd-1", inherited)
	r.Kind, r.Devices, r.User, r.Groups = fleet.GPU, gpus, "5:6", []int{44}
	return r
}

func has(t *testing.T, command fleet.Command, parts ...string) {
	t.Helper()
	line := strings.Join(command.Argv, " ") + " "
	for _, part := range parts {
		if part, absent := strings.CutPrefix(part, "no "); strings.Contains(line, part) == absent {
			t.Errorf("%q is wrong about %q", line, part)
		}
	}
}

func TestEachEngineGetsItsDevicesUserAndVariables(t *testing.T) {
	for engine, want := range map[fleet.ContainerEngine]struct {
		words        []string
		prefix, gpus string
	}{
		fleet.Podman:    {[]string{"--device=nvidia.com/gpu=GPU-6 ", "--user=0:0", "--ipc=host", "--env=HF_TOKEN ", "--env=LD_LIBRARY_PATH=/compat", "--entrypoint=vllm", " vllm:1 serve org/m "}, "", "2,0,1"},
		fleet.Docker:    {[]string{`--gpus="device=GPU-6,GPU-2,GPU-3"`, "--user=5:6 --group-add=44", "--name=launcherd-1", "--env=https_proxy "}, "", "2,0,1"},
		fleet.Apptainer: {[]string{"--nv", "--cleanenv", "--home=/home/a/.cache/launcherd/container-home", " vllm:1 vllm serve org/m "}, "APPTAINERENV_", "6,2,3"},
	} {
		r := run(fleet.Container{Engine: engine}, "org/m", "/etc")
		command := r.Command()
		has(t, command, append(want.words, "no hush", "no SSH_AUTH_SOCK", "no source=/etc", "source=/home/a/.cache/huggingface,", "source=/home/a/compiled,", "source=/tmp/launcherd-1,")...)
		if got := command.Env.Get(want.prefix + "CUDA_VISIBLE_DEVICES"); got != want.gpus {
			t.Errorf("%s: the GPUs are %s", engine, got)
		}
		if token := command.Env[want.prefix+"HF_TOKEN"]; token.Text != "hush" || !token.Secret || command.Env.Get("LD_LIBRARY_PATH") != "" {
			t.Errorf("%s: the variables are %v", engine, command.Env)
		}
		if kept := r.Handle(command.Env).Env; strings.Contains(strings.Join(kept, " "), "hush") {
			t.Errorf("%s: the record has %v", engine, kept)
		}
	}
}

func TestAPrivilegedContainerCountsGPUsAsTheHostDoes(t *testing.T) {
	command := run(fleet.Container{Engine: fleet.Docker, Args: []string{"--privileged"}}, "org/m", "/").Command()
	if got := command.Env.Get("CUDA_VISIBLE_DEVICES"); got != "6,2,3" {
		t.Errorf("the GPUs are %s", got)
	}
}

func TestADefaultThatTheHostSetsTooReachesTheContainer(t *testing.T) {
	m := fleet.Model{Source: "org/m", Runtime: fleet.Runtime{Command: []string{"vllm"}, Container: &fleet.Container{Engine: fleet.Podman}}}
	defaults := vllm.Env(m, vllm.Site{}, nil)
	r := Around(m, vllm.Command(m, fleet.Placement{}, vllm.Site{}, defaults), "/tmp/launcherd-1", defaults)
	for name := range defaults {
		if _, ok := r.Env[name]; !ok {
			t.Errorf("%s is lost", name)
		}
	}
}

func TestAHubCacheBehindALinkIsMounted(t *testing.T) {
	m := fleet.Model{Source: "org/m", Runtime: fleet.Runtime{Command: []string{"vllm"}, Container: &fleet.Container{Engine: fleet.Podman}}}
	home := t.TempDir()
	if err := os.Symlink("/scratch/hub", filepath.Join(home, "hub")); err != nil {
		t.Fatal(err)
	}
	r := Around(m, fleet.Command{Argv: []string{"vllm", "serve", m.Source}}, "/tmp/launcherd-1", fleet.Env{"HF_HOME": {Text: home}})
	has(t, r.Command(), "destination="+home+" ", "source=/scratch/hub,destination=/scratch/hub ")
}

func TestATPUsChipsArePassedAsFiles(t *testing.T) {
	r := run(fleet.Container{Engine: fleet.Docker}, "org/m", "/")
	r.Kind, r.Devices = fleet.TPU, []fleet.Device{{Files: []string{"/dev/vfio/2"}}}
	has(t, r.Command(), "--device=/dev/vfio/2 --device=/dev/vfio/vfio", "no --gpus")
}

func TestTheOperatorsFlagsAndMountsTakeThePlaceOfOurs(t *testing.T) {
	c := fleet.Container{Engine: fleet.Podman, Args: []string{"--shm-size", "8g", "--net=none"}, Mounts: []fleet.Mount{{Source: "/data", Target: "/home/a/.cache"}}}
	has(t, run(c, "org/m", "/").Command(), "no --ipc", "no --network", "--net=none vllm:1", "source=/data,", "no source=/home/a/.cache")
}

func TestLocalFilesAreMountedUnasked(t *testing.T) {
	dir := t.TempDir()
	for _, file := range []string{"hub/models--a--b/snapshots/1/config.json", "gguf/part-1.gguf", "chat.jinja", "lo,ra/x"} {
		_ = os.MkdirAll(filepath.Dir(filepath.Join(dir, file)), 0o755)
		if err := os.WriteFile(filepath.Join(dir, file), nil, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	c := fleet.Container{Engine: fleet.Podman}
	has(t, run(c, dir+"/hub/models--a--b/snapshots/1", dir, "--lora-modules", "x="+dir+"/lo,ra", "--chat-template", "examples/tools.jinja").Command(),
		"destination="+dir+"/hub/models--a--b,ro", `"destination=`+dir+`/lo,ra",ro`, "no source="+dir+"/examples", "no --workdir")
	has(t, run(c, dir+"/gguf/part-1.gguf", dir, "--chat-template", "chat.jinja").Command(), "destination="+dir+"/gguf,ro", "--workdir="+dir+" ", "destination="+dir+",ro")
}

// The client prints its manual without a daemon.
func TestDockersManualHasEveryFlag(t *testing.T) {
	if _, err := exec.LookPath("docker"); err != nil {
		t.Skip("Docker's client is not installed")
	}
	r := run(fleet.Container{Engine: fleet.Docker}, "org/m", "/")
	r.Dir, r.Stdin = "/", true
	tpu := r
	tpu.Kind, tpu.Devices = fleet.TPU, []fleet.Device{{Files: []string{"/dev/vfio/2"}}}
	for _, argv := range [][]string{r.Command().Argv, tpu.Command().Argv, r.Handle(nil).Remove} {
		flags := slices.DeleteFunc(slices.Clone(argv[2:]), func(word string) bool { return !strings.HasPrefix(word, "--") })
		if out, err := exec.Command("docker", slices.Concat(argv[1:2], flags, []string{"--help"})...).CombinedOutput(); err != nil {
			t.Errorf("%q: %s", argv, out) // it reads each flag and its value before it helps
		}
	}
}

func TestAContainersOwnFailureIsToldFromVLLMs(t *testing.T) {
	const begun = "(APIServer pid=1) INFO 01-02 15:04:05 [utils.py:1] non-default args: {}\n"
	for _, c := range []struct {
		log    string
		code   int
		reason string
	}{
		{"docker: permission denied while trying to connect to the Docker daemon socket\n", 126, "may not use Docker"},
		{"Error: setting up CDI devices: unresolvable CDI devices nvidia.com/gpu=0\n", 126, "nvidia-ctk cdi generate"},
		{"Trying to pull r/x:1...\nError: initializing source: reading manifest 1: manifest unknown\n", 125, "no such image"},
		{"docker: Error response from daemon: OCI runtime create failed: error running prestart hook #0\nnvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.0\n", 125, "driver is too old"},
		{"Error: unknown flag: --nonsense\n", 125, "`container_args`"},
		{begun + "Error: of vLLM's own\n", 1, "vLLM exited with status 1"},
		{begun, 137, "SIGKILL"},
	} {
		if why := Diagnose([]byte(c.log), fleet.Exit{Code: c.code}); !strings.Contains(why.Reason, c.reason) {
			t.Errorf("%q: %+v", c.log, why)
		}
	}
}

func TestASnapshotComesWithTheBlobsThatItsCacheShares(t *testing.T) {
	hub := t.TempDir()
	if err := os.Mkdir(hub+"/blobs", 0o755); err != nil {
		t.Fatal(err)
	}
	if got := wholeCheckpoint(hub + "/models--a--b/snapshots/1"); got != hub {
		t.Errorf("only %s is mounted", got)
	}
}
