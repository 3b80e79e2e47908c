package main

import (
	"context"
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"launcherd/internal/bench/load"
	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

const (
	engineCount   = 2
	startPatience = time.Minute
)

// A gateway is one thing that can stand between clients and engines.
type gateway struct {
	name  string
	role  role
	start func(context.Context, *rig) (*process, load.Target, error)
}

type role int

const (
	ours   role = iota
	router      // reads the body and routes by its prefix
	proxy       // does neither
	none        // the clients call the engines
)

// The names that figures are compared against.
const (
	direct  = "direct"
	haproxy = "HAProxy"
)

// gateways lists all that can be measured. The Makefile puts the peers in tools.
func gateways(program, tools string) []gateway {
	routerFlags := strings.Fields("--host 127.0.0.1 --port $PORT --prometheus-host 127.0.0.1 --prometheus-port $METRICS_PORT " +
		"--worker-urls http://$ENGINE0 http://$ENGINE1 --policy cache_aware --worker-startup-check-interval 1")
	quiet := []string{"RUST_LOG=warn", "HF_HUB_OFFLINE=1"}
	libraries, _ := filepath.Glob(tools + "/haproxy/usr/lib/*-linux-*")
	return []gateway{
		launcherd("launcherd", program, "tcp"),
		peer("sglang-router", router, quiet, append([]string{tools + "/sglang-router-0.3.2/bin/python", "-m", "sglang_router.launch_router", "--log-level", "warn"}, routerFlags...)...),
		peer("vllm-router", router, quiet, append([]string{tools + "/vllm-router-0.1.17/bin/vllm-router"}, routerFlags...)...),
		peer(haproxy, proxy, []string{"LD_LIBRARY_PATH=" + strings.Join(libraries, ":")}, tools+"/haproxy/usr/sbin/haproxy", "-db", "-f", "$DIR/haproxy.cfg"),
		peer("nginx", proxy, nil, tools+"/nginx/usr/sbin/nginx", "-e", "stderr", "-p", "$DIR", "-c", "nginx.conf"),
		{direct, none, startEngines},
		launcherd("launcherd-unix", program, "unix"),
	}
}

//go:embed peers/haproxy.cfg peers/nginx.conf
var peerFiles embed.FS

// peer is a gateway that is told where its engines are, in argv or in one of peerFiles.
func peer(name string, role role, env []string, argv ...string) gateway {
	return gateway{name, role, func(ctx context.Context, r *rig) (*process, load.Target, error) {
		_, t, err := startEngines(ctx, r)
		if err != nil {
			return nil, t, err
		}
		ports, err := freePorts(2)
		if err != nil {
			return nil, t, err
		}
		fill := strings.NewReplacer("$DIR", r.dir, "$PORT", ports[0], "$METRICS_PORT", ports[1], "$ENGINE0", t.Fronts[0], "$ENGINE1", t.Fronts[1]).Replace
		files, _ := peerFiles.ReadDir("peers") // embedded, so it is there
		for _, file := range files {
			text, _ := peerFiles.ReadFile("peers/" + file.Name())
			if err := os.WriteFile(r.path(file.Name()), []byte(fill(string(text))), 0o600); err != nil {
				return nil, t, err
			}
		}
		command := []string{argv[0]}
		for _, arg := range argv[1:] {
			command = append(command, fill(arg))
		}
		p, err := r.start(syscall.SIGKILL, env, command...)
		if err != nil {
			return nil, t, err
		}
		t.Fronts = []string{loopback(ports[0])}
		return p, t, awaitModels(ctx, p, t.Fronts[0])
	}}
}

// startEngines starts stand-ins as launcherd would, and returns them as a target with no gateway.
func startEngines(ctx context.Context, r *rig) (_ *process, t load.Target, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, t, err
	}
	ports, err := freePorts(engineCount)
	if err != nil {
		return nil, t, err
	}
	for _, port := range ports {
		p, err := r.start(syscall.SIGKILL, nil, self, "serve", "--port", port)
		if err == nil {
			err = awaitModels(ctx, p, loopback(port))
		}
		if err != nil {
			return nil, t, err
		}
		t.Fronts = append(t.Fronts, loopback(port))
		t.Engines = append(t.Engines, fleet.Address{Network: "tcp", Addr: loopback(port)})
	}
	return nil, t, nil
}

// awaitModels waits for a list of models, which a router has only once it has found an engine.
func awaitModels(ctx context.Context, p *process, front string) error {
	client := vllm.NewClient(fleet.Address{Network: "tcp", Addr: front})
	defer client.Close()
	return p.await(ctx, startPatience, func() error {
		models, err := client.Models(ctx)
		if err == nil && len(models) == 0 {
			err = fmt.Errorf("%s lists no model", front)
		}
		return err
	})
}
