package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/expect"
)

// addContainerEngine puts a stand-in on the node's PATH. It notes each call, and runs the simulator with no container around it.
func (n *node) addContainerEngine(name string) {
	n.write("engines-bin/"+name, fmt.Sprintf(`#!/bin/sh
echo %s "$1" "$DOCKER_HOST" >> $DIR/calls
[ "$1" = run ] || exit 0
while [ "$1" != org/image ]; do shift; done
shift
exec %s "$@"
`, name, program("enginesim")))
	expect.OK(n.t, os.Chmod(n.path("engines-bin/"+name), 0o755))
}

func (n *node) containerCalls() []string {
	text, _ := os.ReadFile(n.path("calls"))
	return strings.Split(strings.TrimSpace(strings.ReplaceAll(string(text), n.path("docker.sock"), "SOCKET")), "\n")
}

func TestAContainerStaysWithItsEngineAndItsHost(t *testing.T) {
	t.Parallel()
	n := newNode(t, "")
	n.write("secrets", "DOCKER_HOST=unix://$DIR/docker.sock")
	n.configure(`
		runtimes.image = { image = "org/image", env_file = "../secrets" }
		models.m = { model = "org/m", runtime = "image" }`)
	n.addContainerEngine("docker")
	n.setenv("PATH=" + n.path("engines-bin"))
	n.start()
	pid := n.awaitWorker("m/0", readyAt(1)).PID

	n.addContainerEngine("podman")
	_ = n.signal(syscall.SIGKILL)
	n.start()
	expect.Equal(t, "what a plan does to it", gjson.Get(n.ctl("plan", "--json"), "workers.0.change").Str, "keep")
	expect.Equal(t, "the adopted engine", n.awaitWorker("m/0", readyAt(1)).PID, pid)

	for i, victim := range []string{"engine", "shim"} {
		pids, _ := filepath.Glob(n.path(fmt.Sprintf("state/workers/*/%d/pids.json", i+1)))
		text, err := os.ReadFile(pids[0])
		expect.OK(t, err)
		expect.OK(t, syscall.Kill(int(gjson.GetBytes(text, "data."+victim).Int()), syscall.SIGKILL))
		n.awaitWorker("m/0", readyAt(i+2))
	}
	const run, remove = "docker run unix://SOCKET", "docker rm unix://SOCKET"
	expect.Equal(t, "the calls", n.containerCalls(), []string{run, remove, run, remove, run})
}
