package e2e

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/fleet"
	"launcherd/internal/nvmlprobe/nvmltest"
	"launcherd/internal/tputest"
)

// doctor returns the exit status, and a line for each finding: "AREA LEVEL: MESSAGE | QUOTE | COMMANDS".
func (n *node) doctor() (int, string) {
	n.t.Helper()
	o := n.run("doctor", "--json")
	var lines strings.Builder
	for _, f := range gjson.Get(o.stdout, "findings").Array() {
		commands := strings.Join(decode[[]string](n.t, cmp.Or(f.Get("commands").Raw, "[]")), "; ")
		fmt.Fprintf(&lines, "%s %s: %s | %s | %s\n", f.Get("area"), f.Get("level"), f.Get("message"), f.Get("quote"), commands)
	}
	expect.Equal(n.t, "healthy", gjson.Get(o.stdout, "healthy").Bool(), o.code == 0)
	return o.code, lines.String() + o.stderr
}

// ownHost keeps the machine's own PCI bus, device files and Slurm out of a test.
func (n *node) ownHost() tputest.Host {
	n.write("conf.d/host.toml", "devices.sysfs = '$DIR/host/sys'")
	n.write("slurm.conf", "")
	n.setenv("SLURM_CONF=" + n.path("slurm.conf"))
	return tputest.NewHost(n.t, n.path("host"))
}

func TestDoctorSaysWhyAModelDoesNotStart(t *testing.T) {
	t.Parallel()
	const good = "[models.good]\nmodel = 'org/good'\n"
	n := newNode(t, good)
	n.ownHost()
	code, found := n.doctor()
	expect.Equal(t, found, code, 0)
	expect.Contains(t, found, "daemon unchecked: launcherd is not running", "limits", "this shell")

	n.configure(good + "[models.bad]\nmodel = 'org/bad'\nenv.ENGINESIM_FAULTS = 'fail:tp-heads'")
	n.start()
	n.awaitWorker("bad/0", in(fleet.Failed))
	n.awaitWorker("good/0", in(fleet.Ready))
	code, found = n.doctor()
	expect.Equal(t, found, code, 1)
	expect.Contains(t, found, "daemon ok: good is ready", "daemon failure: bad/0 has failed: the model's", "must be divisible", "| launcherctl logs bad/0", "the running daemon may open")
	expect.Lacks(t, found, fmt.Sprintf("(pid %d,", n.daemon.Process.Pid))
	expect.Contains(t, n.run("doctor").stdout, "FAILURE    bad/0 has failed", "1 failure")
}

func TestDoctorWorksWithABrokenOrMissingConfiguration(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\npath = 'org/m'")
	code, found := n.doctor()
	expect.Equal(t, found, code, 1)
	expect.Contains(t, found, "configuration failure: there is an error in "+n.path("conf.d/test.toml")+":2", "ports unchecked", "permissions unchecked", "disk unchecked", "\nshm ")
	expect.Lacks(t, found, "permissions ok")

	expect.OK(t, os.Remove(n.path("launcherd.toml")))
	code, found = n.doctor()
	expect.Equal(t, found, code, 1)
	expect.Contains(t, found, "no such file", "daemon unchecked", "\ndriver ")
}

func TestDoctorNamesWhoHoldsThePortAndWhatIsInTheWay(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	expect.OK(t, err)
	defer taken.Close()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\nargs = '--chat-template $DIR/absent.jinja'\nenv_file = '../secrets.env'")
	n.write("launcherd.toml", strings.Replace(n.read("launcherd.toml"), "127.0.0.1:0", taken.Addr().String(), 1))
	n.write("secrets.env", "HF_TOKEN=whatever")
	expect.OK(t, os.Chmod(n.path("secrets.env"), 0o644))
	n.write("gateway.sock", "")
	code, found := n.doctor()
	expect.Equal(t, found, code, 1)
	expect.Contains(t, found, "ports failure: the gateway cannot listen on "+taken.Addr().String(), fmt.Sprintf("(pid %d, ", os.Getpid()),
		"absent.jinja does not exist", "gateway.sock exists and is not a socket", "secrets.env may read its secrets |  | chmod o-rwx ")
}

func TestDoctorReadsTheDriverTheFabricAndTheRuntime(t *testing.T) {
	t.Parallel()
	n := newNode(t, "")
	n.ownHost()
	command := tputest.Runtime(t, n.path("venv"), program("enginesim"), "vllm-0.33.0", "torch-2.14.0")
	n.write("venv/lib/python3.12/site-packages/torch/version.py", "debug = False\ncuda: Optional[str] = '13.0'\n")
	n.configure(fmt.Sprintf("runtimes.new.command = [%q]\nmodels.m = { model = 'org/m', runtime = 'new' }", command))
	n.write("bin/nvidia-smi", "#!/bin/sh\nprintf '0, Enabled\\n1, Disabled\\n2, [N/A]\\n'")
	expect.OK(t, os.Chmod(n.path("bin/nvidia-smi"), 0o755))
	n.setenv("PATH=" + n.path("bin") + ":" + os.Getenv("PATH"))
	for _, name := range []string{"nvidiactl", "nvidia0", "nvidia1", "nvidia2", "nvidia3"} {
		n.write("host/dev/"+name, "")
	}

	n.fakeGPUs(nvmltest.Node{GPUs: 4, NVSwitch: true, CUDA: 12080, Cards: map[int]nvmltest.Card{2: {NoP2P: true}, 3: {RemapFailed: true}}})
	_, found := n.doctor()
	expect.Contains(t, found, "driver ok: 4 GPUs", "driver failure: GPU 3 is quarantined", "there is no "+n.path("host/dev/nvidia-uvm")+",", "GPU 1 is not in persistence mode",
		"fabric warning: GPU 2 has fewer NVLinks", "vLLM 0.33.0, PyTorch 2.14.0 for CUDA 13.0",
		`runtimes failure: runtime "new" needs CUDA 13.0, and the driver stops at 12.8 |  | launcherctl runtime install new --replace`)
	expect.Equal(t, "warnings of links", strings.Count(found, "fewer NVLinks"), 1)

	n.fakeGPUs(nvmltest.Node{GPUs: 4, NVSwitch: true, FabricPending: true})
	_, found = n.doctor()
	expect.Contains(t, found, "fabric failure: GPU 0,1,2,3 is waiting for the NVLink fabric")
	expect.Lacks(t, found, "needs CUDA")

	n.fakeGPUs(nvmltest.Node{InitCode: nvmltest.VersionMismatch})
	_, found = n.doctor()
	expect.Contains(t, found, "driver failure: ", "reboot", "fabric unchecked")
}

func TestDoctorReadsATPUsDeviceFiles(t *testing.T) {
	t.Parallel()
	n := newNode(t, "")
	host := n.ownHost().AddChips("v6e", 4)
	_, found := n.doctor()
	expect.Contains(t, found, "driver ok: 4 chips", "the 5 device files can be opened")
	expect.OK(t, os.Remove(host.File("vfio/38")))
	_, found = n.doctor()
	expect.Contains(t, found, "driver failure: there is no "+host.File("vfio/38")+" |  | sudo modprobe vfio-pci")
}

// bundle returns the files of a new support archive, by their names within its folder.
func (n *node) bundle(name string) map[string]string {
	n.t.Helper()
	expect.Contains(n.t, n.run("doctor", "--bundle", "-o", n.path(name)).stdout, "The bundle is "+n.path(name))
	expect.Equal(n.t, "mode", modeOf(n.t, n.path(name)), 0o600)
	unzipped, err := gzip.NewReader(strings.NewReader(n.read(name)))
	expect.OK(n.t, err)
	files := map[string]string{}
	for archive := tar.NewReader(unzipped); ; {
		header, err := archive.Next()
		if err == io.EOF { //nolint:errorlint // it is not wrapped
			break
		}
		expect.OK(n.t, err)
		text, err := io.ReadAll(archive)
		expect.OK(n.t, err)
		_, file, _ := strings.Cut(header.Name, "/")
		files[file] = string(text)
		for line := range strings.Lines(header.Name + "\n" + string(text)) {
			expect.Lacks(n.t, strings.ToLower(line), "canary")
		}
	}
	return files
}

func TestABundleHoldsNoSecretAndNoPrompt(t *testing.T) {
	t.Parallel()
	const key = "sk-canary-key-0123456789"
	n := newNode(t, fmt.Sprintf(`
		keys.team.file = "../key"
		[plugins.p]
		command = ["/bin/sh", "-c", "echo canary-plugin-words >&2; exit 1"]
		env.SETTING = "canary-plugin-env"
		[runtimes.wrapped]
		command = ["$DIR/wrapper"]
		[models.serves]
		model = "org/serves"
		runtime = "wrapped"
		stages.terse = { user = "canary-stage" }
		[runtimes.open]
		command = ["$DIR/wrapper"]
		transport = "tcp"
		[models.reachable]
		model = "org/reachable"
		runtime = "open"
		env.ENGINESIM_FAULTS = "fail:tp-heads"
		[models.useless]
		model = "org/useless"
		env.ENGINESIM_FAULTS = "fail-inference"
		[models.fails]
		model = "s3://user:canary-url@bucket/model?signature=canary-query"
		args = '''--max-num-seqs 7 --dtype float16 --hf-token canary-flag --hf-overrides '{"note":"canary-json"}' --chat-template '{{ "canary-template" }}' '''
		speculative = { method = "ngram", num_speculative_tokens = 3, note = "canary-draft" }
		env_file = "../secrets.env"
		env.PLAIN = "canary-plain"
		env.https_proxy = "http://user:canary-proxy@proxy.invalid"
		env.ENGINESIM_FAULTS = %q`,
		"say:loading;print-env;say:got canary-plain canary-file canary-flag canary-json canary-draft canary-inherited;"+
			"say:via https://a:x/canary-unknown@h/?k=canary-signed Bearer canary-bearer hf_canary0123456789abcdef;fail:tp-heads"))
	n.write("key", key)
	n.write("secrets.env", "FROM_FILE=canary-file")
	n.setenv("SOME_TOKEN=canary-inherited", "unremarkable=canary-ambient")
	// As vLLM does when it dies, this engine prints the requests that it had, and ends on an error that quotes one.
	n.write("wrapper", fmt.Sprintf("#!/bin/sh\n%s \"$@\"\ncat $DIR/engines/*.requests\necho 'ValueError: cannot take canary-prompt'\nexit 1", program("enginesim")))
	expect.OK(t, os.Chmod(n.path("wrapper"), 0o755))
	n.start()
	n.awaitWorker("fails/0", in(fleet.Failed))
	n.awaitWorker("serves/0", in(fleet.Ready))
	for _, id := range []string{"reachable/0", "useless/0"} {
		n.awaitWorker(id, func(w api.Worker) bool { return w.FailedStarts > 0 })
	}
	n.ctl("stop", "useless")
	n.ctl("stop", "reachable")
	endpoint := n.endpoint()
	ask := func(prompt string) reply {
		return fetch(endpoint, "/v1/completions", completion("serves", prompt), "Authorization", "Bearer "+key, "X-Request-Id", "canary-id")
	}
	answered(t, ask("canary-prompt"), http.StatusOK)
	n.write("wrapper.new", "#!/bin/sh\necho second try; exit 1")
	expect.OK(t, os.Chmod(n.path("wrapper.new"), 0o755))
	expect.OK(t, os.Rename(n.path("wrapper.new"), n.path("wrapper")))
	go ask("canary-prompt [[sim:crash]]")
	n.await("the next start has failed", func() bool { return n.worker("serves/0").FailedStarts > 0 })
	n.await("the plugin has failed", func() bool { return len(n.events("plugin-failed")) > 0 })
	expect.Contains(t, n.ctl("events", "--json"), "canary-prompt", "canary-id")
	expect.Contains(t, n.ctl("logs", "fails"), "canary-plain", "canary-json", "canary-ambient", "canary-signed")

	files := n.bundle("running.tar.gz")
	manifest := gjson.Parse(files["manifest.json"])
	expect.Equal(t, "version", manifest.Get("version").Int(), 1)
	expect.Equal(t, "files", slices.Sorted(slices.Values(append(decode[[]string](t, manifest.Get("files").Raw), "manifest.json"))), slices.Sorted(maps.Keys(files)))
	logs := map[string]string{}
	for file, whose := range manifest.Get("logs").Map() {
		expect.Equal(t, "folder", path.Dir(file), "failed-starts")
		logs[whose.Str] = files[file]
	}
	expect.Contains(t, logs["fails/0, attempt 1"], "loading", "must be divisible by tensor parallel size")
	expect.Contains(t, logs["serves/0, attempt 2"], "second try")
	expect.Contains(t, logs["useless/0, attempt 1"], "non-default args:[hidden]")
	expect.Lacks(t, logs["useless/0, attempt 1"], "startup complete")
	expect.Contains(t, manifest.Get("left_out").Raw, "the log of reachable/0, attempt 1: it had a port")
	expect.Equal(t, "the log of one that has served", logs["serves/0, attempt 1"], "")
	expect.Equal(t, "args", decode[[]string](t, gjson.Get(files["configuration.json"], `models.#(name=="fails").args`).Raw),
		[]string{"--max-num-seqs", "7", "--dtype", "float16", "--hf-overrides", "[hidden]", "--chat-template", "[hidden]"})
	expect.Contains(t, files["configuration.json"], "FROM_FILE", "s3://[hidden]@bucket/model?[hidden]")
	expect.Contains(t, files["findings.json"], "fails/0 has failed")
	expect.Contains(t, files["events.json"], "serves/0 crashed", "plugin-failed")
	expect.Contains(t, n.run("doctor", "-o", n.path("running.tar.gz")).stderr, "cannot write the bundle", "file exists")

	n.write("conf.d/broken.toml", "[models.x]\nmodel = 'org/x'\nreplicas = 'canary-typo'\ncanary-stray = 1")
	expect.Contains(t, n.run("apply").all(), "canary-stray")
	files = n.bundle("broken.tar.gz")
	expect.Contains(t, files["manifest.json"], "the configuration cannot be read")
	expect.Contains(t, files["findings.json"], "broken.toml:3")

	expect.OK(t, os.Remove(n.path("conf.d/broken.toml")))
	n.ctl("stop", "serves")
	expect.OK(t, n.signal(syscall.SIGTERM))
	files = n.bundle("stopped.tar.gz")
	expect.Contains(t, files["manifest.json"], "status.json: launcherd is not running", "fails/0, attempt 1")
	expect.Contains(t, files["events.json"], "refused")
}
