package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"
	"golang.org/x/sys/unix"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

// decoy listens as a server that would share its port, says yes to everything, and counts its requests.
func decoy(t *testing.T, address string) (listensOn string, requests *atomic.Int64) {
	t.Helper()
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
	}}
	l, err := config.Listen(context.Background(), "tcp", address)
	expect.OK(t, err)
	requests = new(atomic.Int64)
	server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) })}
	go server.Serve(l) //nolint:errcheck // it ends when it is closed
	t.Cleanup(func() { server.Close() })
	return l.Addr().String(), requests
}

// onTCP makes the node's engines listen on TCP.
func (n *node) onTCP() *node {
	n.write("launcherd.toml", n.read("launcherd.toml")+"transport = 'tcp'\n")
	return n
}

func TestB6ProxyVariablesReachTheEngineAndNoneOfOurRequests(t *testing.T) {
	t.Parallel()
	proxy, requests := decoy(t, "127.0.0.1:0")
	n := newNode(t, "[models.m]\nmodel = 'org/m'").onTCP()
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"} {
		n.setenv(name + "=http://" + proxy)
	}
	n.start()
	n.ctl("start")
	n.ctl("chat", "Hello")
	n.await("the engine is scraped", func() bool { return n.model("m").Signal == fleet.SignalFresh })

	expect.Equal(t, "requests to the proxy", requests.Load(), 0)
	env := n.engine("m/0").Env
	expect.Equal(t, "the engine's proxy", env["HTTPS_PROXY"], "http://"+proxy)
	expect.Equal(t, "what bypasses it", env["NO_PROXY"], "localhost,127.0.0.1,::1")
}

func TestC1APortThatAnotherServerWouldShareIsNotUsed(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'").onTCP()
	planned := flagValue(decode[[]string](t, gjson.Get(n.ctl("plan", "--json"), "workers.0.argv").Raw), "--port")
	_, requests := decoy(t, "127.0.0.1:"+planned)
	n.start()
	n.awaitWorker("m/0", readyAt(1))
	answered(t, n.complete("m", "hello"), http.StatusOK)
	expect.Equal(t, "requests to the decoy", requests.Load(), 0)
}

func TestC1AServerThatTakesThePortDuringTheLoadIsNotTakenForTheEngine(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\nenv.ENGINESIM_SCRIPT = '$DIR/script'").onTCP()
	n.write("script", "hang\n\n")
	n.start()
	n.awaitWorker("m/0", saying("reading the configuration")) // it has bound its port by then
	taken := flagValue(n.engine("m/0").Args, "--port")
	_, requests := decoy(t, "127.0.0.1:"+taken)
	n.awaitWorker("m/0", readyAt(2))
	expect.Contains(t, n.events("failed")[0].Message, "another program listens on port "+taken)
	answered(t, n.complete("m", "hello"), http.StatusOK)
	expect.Equal(t, "requests to the decoy", requests.Load(), 0)
}

func TestC2ReplicasOfTwoLaunchersShareNoSocketOrPort(t *testing.T) {
	t.Parallel()
	const settings = `
		[models.unix]
		model = "org/m"
		replicas = 2
		[runtimes.tcp]
		command = [%q]
		transport = "tcp"
		env = { ENGINESIM_RECORD = "$DIR/engines" }
		[models.tcp]
		model = "org/m"
		runtime = "tcp"
		replicas = 2
		data_parallel = 2`
	first, second := newNode(t, fmt.Sprintf(settings, program("enginesim"))), newNode(t, fmt.Sprintf(settings, program("enginesim")))
	second.write("launcherd.toml", strings.ReplaceAll(first.read("launcherd.toml"), first.dir, "$DIR")) // with the same first metrics port
	for _, n := range []*node{first, second} {
		n.setenv("VLLM_PORT=5000")
		n.start()
	}
	seen := map[string]bool{}
	for _, n := range []*node{first, second} {
		n.awaitReady()
		for _, id := range []string{"unix/0", "unix/1", "tcp/0", "tcp/1"} {
			e := n.engine(id)
			expect.Equal(t, "VLLM_PORT", e.Env["VLLM_PORT"], "")
			for _, own := range []string{
				flagValue(e.Args, "--uds"), flagValue(e.Args, "--port"), flagValue(e.Args, "--data-parallel-rpc-port"),
				e.Env["VLLM_RPC_BASE_PATH"], n.worker(id).MetricsURL,
			} {
				seen[own] = true
			}
		}
	}
	delete(seen, "")
	expect.Equal(t, "distinct sockets, ports and folders", len(seen), 2*(2*3+2*4))
}

func TestC2AStartThatFindsItsAddressInUseIsRetriedOnAnother(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\nenv.ENGINESIM_SCRIPT = '$DIR/script'").onTCP()
	n.write("script", "fail:port-in-use\n\n")
	n.start()
	n.awaitWorker("m/0", readyAt(2))
	if engines := n.engines(); flagValue(engines[0].Args, "--port") == flagValue(engines[1].Args, "--port") {
		t.Error("the retry has the same port")
	}
}

func TestC7LongPathsAndNamesBreakNoSocket(t *testing.T) {
	t.Parallel()
	name, deep := strings.Repeat("n", 100), strings.Repeat("t", 150)
	n := newNode(t, fmt.Sprintf("[models.%s]\nmodel = 'org/m'\nenv.ENGINESIM_FAULTS = 'bind-rpc'", name))
	moved := filepath.Join(t.TempDir(), deep)
	expect.OK(t, os.Rename(n.dir, moved))
	expect.OK(t, os.Symlink(moved, n.dir))
	n.dir = moved
	n.setenv("TMPDIR=" + moved)
	n.start()
	n.ctl("start")
	answered(t, fetch(n.status().Endpoints[1], "/v1/completions", completion(name, "hello")), http.StatusOK)
}

func TestC8AnEmptyEnvironmentStillGivesAPathAndAHome(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'")
	n.env = []string{"CUDA_VISIBLE_DEVICES="} // in case the machine has GPUs
	n.start()
	env := n.engine("m/0").Env
	expect.Equal(t, "PATH", env["PATH"], bin+":/usr/local/bin:/usr/bin:/bin")
	expect.OK(t, os.WriteFile(filepath.Join(env["HOME"], "cache"), nil, 0o600))
	expect.Equal(t, "usage reporting", env["VLLM_NO_USAGE_STATS"], "1")
}

func TestC9TheEngineGetsARaisedFileLimit(t *testing.T) {
	t.Parallel()
	var limit syscall.Rlimit
	expect.OK(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	n := newNode(t, "[models.m]\nmodel = 'org/m'")
	n.start("sh", "-c", `ulimit -S -n 256 && exec "$@"`, "sh")
	expect.Equal(t, "the engine's soft limit", uint64(n.engine("m/0").OpenFiles), min(limit.Max, 1<<20))
}

func TestC10EverythingWorksOnIPv6(t *testing.T) {
	t.Parallel()
	l, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skip("no IPv6 loopback:", err)
	}
	l.Close()
	n := newNode(t, "metrics.host = '::1'\n[models.m]\nmodel = 'org/m'").onTCP()
	n.write("launcherd.toml", strings.Replace(n.read("launcherd.toml"), "127.0.0.1:0", "[::1]:0", 1))
	n.start()
	n.ctl("start")
	expect.Equal(t, "the engine's host", flagValue(n.engine("m/0").Args, "--host"), "::1")
	n.ctl("chat", "Hello")
	answered(t, scrape(n.worker("m/0").MetricsURL), http.StatusOK)
	expect.Equal(t, "URLs with brackets in status", strings.Count(n.ctl("status"), "http://[::1]:"), 3)
}

func TestH1SecretsReachTheEngineAndNothingElse(t *testing.T) {
	t.Parallel()
	n := newNode(t, `
		[models.m]
		model = "org/m"
		args = "--hf-token MARKER-in-args"
		env_file = "../secrets.env"
		env = { ENGINESIM_SCRIPT = "$DIR/script", WANDB_API_KEY = "MARKER-in-env" }`)
	n.write("secrets.env", "LICENCE=MARKER-in-file\n")
	n.write("script", "print-env;say:OSError: MARKER-in-file is refused;exit:1\nprint-env\n")
	n.setenv("AWS_SECRET_ACCESS_KEY=MARKER-inherited")
	n.start()
	pid := n.awaitWorker("m/0", readyAt(2)).PID

	env := n.engine("m/0").Env
	expect.Equal(t, "what the engine has", []string{env["HF_TOKEN"], env["WANDB_API_KEY"], env["LICENCE"], env["AWS_SECRET_ACCESS_KEY"]},
		[]string{"MARKER-in-args", "MARKER-in-env", "MARKER-in-file", "MARKER-inherited"})
	expect.Contains(t, n.ctl("logs"), "HF_TOKEN=[hidden]")
	expect.Contains(t, n.ctl("events"), "[hidden] is refused")

	shown := n.read("daemon.log") + fetch(n.endpoint(), "/metrics", "").body
	for _, command := range []string{"status", "plan", "check", "events", "logs"} {
		shown += n.run(command).all() + n.run(command, "--json").all()
	}
	files, _ := filepath.Glob(n.path("state/workers/*/*/*"))
	for _, file := range append(files, fmt.Sprintf("/proc/%d/cmdline", pid), fmt.Sprintf("/proc/%d/cmdline", parentOf(t, pid))) {
		text, err := os.ReadFile(file)
		expect.OK(t, err)
		shown += string(text)
	}
	expect.Lacks(t, shown, "MARKER")
}
