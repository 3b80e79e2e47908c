package vllm

import (
	"strings"
	"testing"

	"launcherd/internal/fleet"
)

func TestACommandSaysOnlyWhatTheOperatorHasNot(t *testing.T) {
	m := fleet.Model{Name: "m", Source: "org/m", Runtime: fleet.Runtime{Command: []string{"/venv/bin/vllm"}}, Speculative: `{"method":"ngram"}`}
	p := fleet.Placement{Tensor: 2, Memory: 0.25}
	site := Site{Address: fleet.Address{Network: "unix", Addr: "/s/e.sock"}}
	const start = "/venv/bin/vllm serve org/m --served-model-name m "
	want := start + `--uds /s/e.sock --tensor-parallel-size 2 --gpu-memory-utilization 0.25 --speculative-config {"method":"ngram"} --disable-uvicorn-access-log`
	if got := strings.Join(Command(m, p, site, nil).Argv, " "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}

	m.Speculative, m.Args = "", []string{"-tp", "2"}
	m.Flags = fleet.Flags{TensorParallel: 2, MemoryUtilization: 0.5, SetsAccessLog: true}
	site = Site{Address: fleet.Address{Network: "tcp", Addr: "[::1]:20000"}, RPCPort: 20001}
	want = start + "--host ::1 --port 20000 --data-parallel-rpc-port 20001 -tp 2"
	if got := strings.Join(Command(m, p, site, nil).Argv, " "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestTheOperatorsVariablesWinOverOurDefaults(t *testing.T) {
	m := fleet.Model{Runtime: fleet.Runtime{Command: []string{"/venv/bin/vllm"}}, Env: fleet.Env{"GLOO_SOCKET_IFNAME": {Text: "ib0"}, "PATH": {Text: "/cuda/bin"}}}
	inherited := fleet.Env{"VLLM_HOST_IP": {Text: "192.0.2.1"}, "PATH": {Text: "/bin"}, "TMPDIR": {Text: "/long"}}
	env := inherited.With(Command(m, fleet.Placement{}, Site{Scratch: "/s"}, inherited).Env)
	for name, want := range map[string]string{
		"GLOO_SOCKET_IFNAME": "ib0", "VLLM_HOST_IP": "192.0.2.1", "PATH": "/venv/bin:/cuda/bin", "TMPDIR": "/s", "VLLM_NO_USAGE_STATS": "1", "NO_PROXY": "",
	} {
		if got := env.Get(name); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}

func TestB6LoopbackIsAddedToWhatBypassesAProxy(t *testing.T) {
	for given, want := range map[string]string{"": "localhost,127.0.0.1,::1", ".corp, localhost": ".corp,localhost,127.0.0.1,::1", "*": "*"} {
		env := Command(fleet.Model{}, fleet.Placement{}, Site{}, fleet.Env{"https_proxy": {Text: "http://proxy"}, "no_proxy": {Text: given}}).Env
		if env.Get("NO_PROXY") != want || env.Get("no_proxy") != want {
			t.Errorf("%q became %q and %q, want %q", given, env["NO_PROXY"], env["no_proxy"], want)
		}
	}
}

func TestADataParallelStartIsNotCutShortByVLLMsOwnClock(t *testing.T) {
	m := fleet.Model{Parallel: fleet.Parallel{Data: 2}}
	for inherited, want := range map[*fleet.Env]string{{}: "86400", {readyTimeout: {Text: "60"}}: "60"} {
		if got := inherited.With(Env(m, Site{}, *inherited)).Get(readyTimeout); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
