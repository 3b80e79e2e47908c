package vllm

import (
	"cmp"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"launcherd/internal/fleet"
)

// A Site is what one worker is given to itself, so that it collides with no other.
type Site struct {
	Address fleet.Address
	Scratch string // a short, private folder
	RPCPort int    // where data-parallel ranks meet; zero without any
}

// Disinherited names the variables that a worker must not take from the daemon.
var Disinherited = []string{
	"VLLM_PORT",                // replicas would race for ports
	"VLLM_API_KEY",             // it would lock the gateway out of an engine that nobody else can reach
	"PROMETHEUS_MULTIPROC_DIR", // workers would report each other's queues
	mostLenVariable,            // it is for `most_model_len` to set
}

// defaultEnv holds what a worker gets unless the operator says otherwise.
var defaultEnv = map[string]string{
	"VLLM_NO_USAGE_STATS": "1",
	// Far above the gateway's own limit, so that the engine never closes a connection as it is reused.
	"VLLM_HTTP_TIMEOUT_KEEP_ALIVE": "75",
	// The ranks' many listeners stay on loopback.
	"VLLM_HOST_IP":       "127.0.0.1",
	"GLOO_SOCKET_IFNAME": "lo",
	// The log is the only sign of progress during a start.
	"PYTHONUNBUFFERED": "1",
	// Renaming a process would otherwise wipe the environment by which strays are found.
	"SPT_NOENV": "1",
}

// readyTimeout is ten minutes by default. Data-parallel engines get a server each, and those count it from
// their own start, through any download and compilation. A start that is stuck is found by its lack of progress.
const readyTimeout = "VLLM_ENGINE_READY_TIMEOUT_S"

// Command returns the command for one worker of m. The variables that it names
// go on top of inherited.
func Command(m fleet.Model, p fleet.Placement, site Site, inherited fleet.Env) fleet.Command {
	env := Env(m, site, inherited)
	if p.Pool == fleet.Short {
		m.Args = withContext(m.Args, p.MostLen)
	} else if p.MostLen > 0 {
		env.Set(mostLenVariable, strconv.Itoa(p.MostLen))
	}
	return fleet.Command{Argv: commandLine(m, p, site), Env: env, Dir: m.Dir}
}

// withContext returns the operator's flags with another --max-model-len.
func withContext(args []string, tokens int) (words []string) {
	flags, _ := scanFlags(args) // the configuration has checked them
	for _, f := range flags {
		if f.Name != "--max-model-len" {
			words = append(words, f.Words...)
		}
	}
	return append(words, "--max-model-len", strconv.Itoa(tokens))
}

// commandLine puts the operator's flags last, where they win.
func commandLine(m fleet.Model, p fleet.Placement, site Site) []string {
	argv := slices.Clone(m.Runtime.Command)
	if len(argv) == 0 {
		argv = []string{"vllm"}
	}
	argv = append(argv, "serve", m.Source, "--served-model-name", m.Name)
	if host, port, err := net.SplitHostPort(site.Address.Addr); site.Address.Network == "tcp" && err == nil {
		argv = append(argv, "--host", host, "--port", port)
	} else {
		argv = append(argv, "--uds", site.Address.Addr)
	}
	argv = append(argv, EngineFlags(m, p, site)...)
	if !m.Flags.SetsAccessLog {
		// Four scrapes a second would bury the log. Releases that can leave out single paths take this flag too.
		argv = append(argv, "--disable-uvicorn-access-log")
	}
	return append(argv, m.Args...)
}

// EngineFlags returns the flags of launcherd's own that are for the engine, and not for its HTTP server.
func EngineFlags(m fleet.Model, p fleet.Placement, site Site) (argv []string) {
	if m.Flags.TensorParallel == 0 {
		argv = append(argv, "--tensor-parallel-size", strconv.Itoa(p.Tensor))
	}
	if p.Memory > 0 && m.Flags.MemoryUtilization == 0 {
		argv = append(argv, "--gpu-memory-utilization", strconv.FormatFloat(p.Memory, 'f', -1, 64))
	}
	if site.RPCPort != 0 {
		argv = append(argv, "--data-parallel-rpc-port", strconv.Itoa(cmp.Or(m.Rank.DataPort, site.RPCPort)))
	}
	argv = append(argv, rankFlags(m.Rank)...)
	if m.Speculative != "" {
		argv = append(argv, "--speculative-config", m.Speculative)
	}
	return argv
}

// Env returns the variables of a [Command].
func Env(m fleet.Model, site Site, inherited fleet.Env) fleet.Env {
	env := fleet.Env{}
	for name, text := range defaultEnv {
		if _, set := inherited[name]; !set {
			env.Set(name, cmp.Or(rankEnv(m.Rank)[name], text))
		}
	}
	if _, set := inherited[readyTimeout]; !set && m.Parallel.Data > 1 {
		env.Set(readyTimeout, "86400")
	}
	env.Set("TMPDIR", site.Scratch)
	env.Set("VLLM_RPC_BASE_PATH", site.Scratch)
	env = env.With(m.Env)

	whole := inherited.With(env)
	if len(m.Runtime.Command) > 0 && m.Runtime.Container == nil {
		// Kernel compilation looks for ninja, which lies beside the engine.
		path := whole["PATH"]
		if path.Text == "" {
			path.Text = "/usr/local/bin:/usr/bin:/bin"
		}
		path.Text = filepath.Dir(m.Runtime.Command[0]) + ":" + path.Text
		env["PATH"] = path
	}
	if hasProxy(whole) {
		direct := bypassLoopback(whole["NO_PROXY"], whole["no_proxy"])
		env["NO_PROXY"], env["no_proxy"] = direct, direct
	}
	return env
}

func hasProxy(env fleet.Env) bool {
	for name := range env {
		if strings.HasSuffix(strings.ToLower(name), "_proxy") {
			return true
		}
	}
	return false
}

// bypassLoopback merges the spellings of NO_PROXY, since programs differ on
// which they read, and adds loopback.
func bypassLoopback(lists ...fleet.Value) fleet.Value {
	var merged fleet.Value
	var hosts []string
	for _, list := range append(lists, fleet.Value{Text: "localhost,127.0.0.1,::1"}) {
		if list.Text == "*" { // means everything only while it stands alone
			return list
		}
		merged.Secret = merged.Secret || list.Secret
		for host := range strings.SplitSeq(list.Text, ",") {
			if host = strings.TrimSpace(host); host != "" && !slices.Contains(hosts, host) {
				hosts = append(hosts, host)
			}
		}
	}
	merged.Text = strings.Join(hosts, ",")
	return merged
}
