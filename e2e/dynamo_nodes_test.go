//go:build real

package e2e

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"launcherd/internal/expect"
)

const etcdURL = "http://192.0.2.254:2379"

// startEtcd runs etcd on the switch that joins the nodes, until stop is called.
func startEtcd(t *testing.T, on netns, data string) (stop func()) {
	t.Helper()
	argv := on.enter(required(t, "LAUNCHERD_TEST_ETCD"), "--data-dir", data, "--listen-client-urls", etcdURL, "--advertise-client-urls", etcdURL)
	etcd := exec.Command(argv[0], argv[1:]...)
	etcd.Env = []string{"ETCD_UNSUPPORTED_ARCH=arm64"}
	expect.OK(t, etcd.Start())
	stop = func() {
		_ = etcd.Process.Kill() // it may have been stopped already
		_ = etcd.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func TestDynamoMockerOnTwoNodes(t *testing.T) {
	t.Parallel()
	hub, data := newNetns(t), t.TempDir()
	hub.ip("link add switch up type bridge")
	hub.ip("address add 192.0.2.254/24 dev switch")
	stopEtcd := startEtcd(t, hub, data)

	const settings = "args = '--max-num-seqs 8'\nrouting.policy = 'round-robin'\n"
	var nodes []deployment
	for i := 1; i <= 2; i++ {
		d := mocked(t, fmt.Sprintf("etcd = %q\naddress = '192.0.2.%d'", etcdURL, i), settings)
		hub.ip("link add port%d up master switch type veth peer eth0 netns %s", i, d.net.name)
		d.net.ip("address add 192.0.2.%d/24 dev eth0", i)
		d.net.ip("link set eth0 up")
		d.up()
		nodes = append(nodes, d)
	}
	a, b := nodes[0], nodes[1]
	eachServesBoth := func() {
		a.awaitReady()
		b.awaitReady()
		for _, d := range nodes {
			used, n := map[string]bool{}, 0
			d.await("its gateway has used both nodes' workers", func() bool {
				n++
				if r := fetch(d.endpoint(), "/v1/completions", row(n)); r.status == http.StatusOK {
					used[servedBy(r)] = true
				}
				return len(used) == 2
			})
		}
	}
	eachServesBoth()

	// A drain has to wait for the other node's requests too, which its own gate knows nothing of.
	underLoad(t, func() { b.ctl("restart", "m/0") }, a, b)

	// A node whose own worker is down serves with the other's.
	frozen := a.worker("m/0").PID
	expect.OK(t, syscall.Kill(frozen, syscall.SIGSTOP))
	a.awaitWorker("m/0", saying("waiting for the rest of its deployment"))
	borrowed := fetch(a.endpoint(), "/v1/completions", row(1))
	answered(t, borrowed, http.StatusOK)
	expect.Equal(t, "who served it", servedBy(borrowed), b.instance("m/0"))
	expect.OK(t, syscall.Kill(frozen, syscall.SIGKILL))
	a.awaitWorker("m/0", readyAt(2))
	eachServesBoth()

	stopEtcd()
	time.Sleep(40 * time.Second) // the outage, not a wait for a condition
	startEtcd(t, hub, data)
	for _, d := range nodes {
		d.await("its frontend and its worker have given up", func() bool { return strings.Count(d.ctl("events"), "lost its lease in etcd") >= 2 })
	}
	eachServesBoth()

	// The node goes as in a power cut: nothing that it has open is closed.
	a.apply(settings + "stall_timeout = '15s'")
	underLoad(t, func() {
		b.await("it is at work for the other node", func() bool { return metric(t, b.page("m/0"), "vllm:num_requests_running") > 0 })
		hub.ip("link set port2 down")
		_ = b.signal(syscall.SIGKILL)
		for _, pid := range b.processes() {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may have gone with its parent
		}
	}, a)
	b.await("its processes have gone", func() bool { return len(b.processes()) == 0 })
}
