package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"launcherd/internal/api"
	"launcherd/internal/bench/load"
	"launcherd/internal/fleet"
)

// A node is a running launcherd whose workers are all ready.
type node struct {
	*process
	front   string // HOST:PORT
	workers map[string]worker
}

type worker struct {
	api.Worker
	address fleet.Address
}

// startNode runs program on settings, in our own environment with env added.
func (r *rig) startNode(ctx context.Context, program, settings string, patience time.Duration, env ...string) (n node, err error) {
	const common = "state_dir = 'state'\ngateway.listen = '127.0.0.1:0'\n"
	if err := os.WriteFile(r.path("launcherd.toml"), []byte(common+settings), 0o600); err != nil {
		return n, err
	}
	if n.process, err = r.start(syscall.SIGTERM, append(os.Environ(), env...), program, "--config", r.path("launcherd.toml")); err != nil {
		return n, err
	}
	control := api.NewClient(r.path("state/control.sock"))
	defer control.Close()
	var status api.Status
	err = n.await(ctx, patience, func() (err error) {
		if status, err = control.Status(ctx); err != nil {
			return err
		}
		if len(status.Models) == 0 || slices.ContainsFunc(status.Models, func(m api.Model) bool { return m.State != "ready" && m.State != "failed" }) {
			return fmt.Errorf("its workers are not ready after %v", patience)
		}
		return nil
	})
	if err != nil {
		return n, err
	}
	n.front, n.workers = strings.TrimPrefix(status.Endpoints[0], "http://"), map[string]worker{}
	for _, m := range status.Models {
		for _, w := range m.Workers {
			if w.State != fleet.Ready {
				return n, fmt.Errorf("%s did not start: %s %s", w.ID, w.Error, w.ErrorLine)
			}
			argv, err := commandOf(w.PID)
			if err != nil {
				return n, err
			}
			n.workers[w.ID] = worker{w, engineAddress(argv)}
		}
	}
	return n, nil
}

func commandOf(pid int) ([]string, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return nil, err
	}
	return proc.CmdLine()
}

// engineAddress is where a command line of vLLM's tells it to listen.
func engineAddress(argv []string) fleet.Address {
	a := fleet.Address{Network: "tcp", Addr: loopback("0")}
	for i := 1; i < len(argv); i++ {
		switch argv[i-1] {
		case "--uds":
			a = fleet.Address{Network: "unix", Addr: argv[i]}
		case "--port":
			a = fleet.Address{Network: "tcp", Addr: loopback(argv[i])}
		}
	}
	return a
}

// launcherd is the gateway under test. It starts its own stand-ins, and keeps its
// default admission, routing and metrics. Their slots open the window for every stream.
func launcherd(name, program, transport string) gateway {
	return gateway{name: name, role: ours, start: func(ctx context.Context, r *rig) (*process, load.Target, error) {
		self, err := os.Executable()
		if err != nil {
			return nil, load.Target{}, err
		}
		n, err := r.startNode(ctx, program, fmt.Sprintf(`
			runtimes.default = { command = [%q], transport = %q }
			models.%s = { model = "stand-in/model", replicas = %d, memory = "1%%", args = "--max-num-seqs %d" }`,
			self, transport, load.Model, engineCount, mostStreams), startPatience, "CUDA_VISIBLE_DEVICES=", "HF_HUB_OFFLINE=1")
		t := load.Target{Fronts: []string{n.front}}
		for _, w := range n.workers {
			t.Engines = append(t.Engines, w.address)
		}
		return n.process, t, err
	}}
}
