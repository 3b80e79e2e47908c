//go:build real

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"launcherd/internal/expect"
)

// A netns is a network namespace. Dynamo's event sockets listen on every interface, so it runs in no other.
type netns struct {
	t    *testing.T
	name string
}

var namespaces atomic.Int64

func newNetns(t *testing.T) netns {
	t.Helper()
	ns := netns{t, fmt.Sprintf("launcherd-%d-%d", os.Getpid(), namespaces.Add(1))}
	ns.run("ip", "netns", "add", ns.name)
	t.Cleanup(func() { ns.run("ip", "netns", "delete", ns.name) })
	ns.ip("link set lo up")
	return ns
}

func (ns netns) run(argv ...string) string {
	ns.t.Helper()
	o := execute(ns.t, exec.Command(argv[0], argv[1:]...))
	if o.code != 0 {
		ns.t.Fatalf("%v: %s", argv, o.all())
	}
	return o.stdout
}

func (ns netns) ip(format string, args ...any) {
	ns.t.Helper()
	ns.run(append([]string{"ip", "-n", ns.name}, strings.Fields(fmt.Sprintf(format, args...))...)...)
}

// enter returns the command line that runs argv in the namespace.
func (ns netns) enter(argv ...string) []string {
	return append([]string{"ip", "netns", "exec", ns.name}, argv...)
}

// A deployment is a node, in a namespace of its own, whose default runtime is real Dynamo. It serves the model "m".
type deployment struct {
	*node
	net netns
}

// newDeployment takes the runtime's keys, and the model's beside its source.
func newDeployment(t *testing.T, runtime, settings string) deployment {
	t.Helper()
	d := deployment{net: newNetns(t)}
	d.node = newNode(t, "")
	d.patience = 5 * time.Minute
	d.write("launcherd.toml", "state_dir = 'state'\ngateway.listen = 'unix:gateway.sock'\n[runtimes.default]\nkind = 'dynamo'\n"+runtime)
	d.set(settings)
	t.Cleanup(func() {
		if t.Failed() && d.daemon != nil {
			for _, w := range d.model("m").Workers {
				t.Log(d.run("logs", w.ID, "-n", "10").all())
			}
		}
	})
	return d
}

// mocked returns a deployment whose workers are Dynamo's mocker.
func mocked(t *testing.T, runtime, settings string) deployment {
	t.Helper()
	script, err := filepath.Abs("testdata/dynamo/mocker.py")
	expect.OK(t, err)
	python := filepath.Join(required(t, "LAUNCHERD_TEST_DYNAMO"), "mocker/bin/python")
	d := newDeployment(t, fmt.Sprintf("command = [%q, %q]\nenv.PYTHONPATH = '$DIR/packages'\n%s", python, script, runtime), settings)
	d.pretend("vllm", "0.31.0")
	d.pretend("nixl", "1.4.1")
	return d
}

// pretend has the runtime list a package that the mocker does without.
func (d deployment) pretend(name, version string) {
	d.write("packages/"+name+".dist-info/METADATA", fmt.Sprintf("Name: %s\nVersion: %s\n", name, version))
}

func (d deployment) set(settings string) {
	d.configure(fmt.Sprintf("[models.m]\nmodel = %q\n%s", filepath.Join(os.Getenv("LAUNCHERD_TEST_DYNAMO"), "model"), settings))
}

func (d deployment) up() { d.start(d.net.enter()...) }

func (d deployment) apply(settings string) {
	d.t.Helper()
	d.set(settings)
	d.ctl("apply")
	d.awaitReady()
}

// page returns what a worker's own metrics port shows.
func (d deployment) page(worker string) string {
	d.t.Helper()
	return d.net.run(d.net.enter("curl", "-sS", "--noproxy", "*", d.worker(worker).MetricsURL)...)
}

// instance returns the id by which Dynamo knows a worker.
func (d deployment) instance(worker string) (id string) {
	d.t.Helper()
	pinned := fetch(d.endpoint(), "/v1/completions", row(0), "X-Launcherd-Worker", worker)
	answered(d.t, pinned, http.StatusOK)
	expect.Equal(d.t, "the worker", pinned.header.Get("X-Launcherd-Worker"), worker)
	return servedBy(pinned)
}

// prompted returns a request whose reply tells who served it.
func prompted(prompt string, tokens int) string {
	return fmt.Sprintf(`{"prompt":%q,"max_tokens":%d,"ignore_eos":true,"nvext":{"extra_fields":["worker_id"]}}`, prompt, tokens)
}

func row(n int) string { return prompted(fmt.Sprint("row ", n), 10+n%20) }

func servedBy(r reply) string { return gjson.Get(r.body, "nvext.worker_id.decode_worker_id").Raw }

// underLoad runs f while clients keep each node busy, none of whose requests may fail.
func underLoad(t *testing.T, f func(), nodes ...deployment) {
	t.Helper()
	var (
		served  atomic.Int64
		stopped atomic.Bool
		clients sync.WaitGroup
	)
	defer clients.Wait()
	defer stopped.Store(true)
	for _, d := range nodes {
		endpoint := d.endpoint()
		for client := range 4 {
			clients.Go(func() {
				for !stopped.Load() && !t.Failed() {
					if r := fetch(endpoint, "/v1/completions", prompted(fmt.Sprint(client, served.Add(1)), 100)); r.status != http.StatusOK || r.err != nil {
						t.Errorf("a request failed: %d %.300s %v", r.status, r.body, r.err)
					}
				}
			})
		}
	}
	more := func() {
		from := served.Load()
		nodes[0].await("requests are being served", func() bool { return served.Load() > from+int64(8*len(nodes)) || t.Failed() })
	}
	more()
	f()
	more()
}
