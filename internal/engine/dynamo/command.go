package dynamo

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

// A Site is what one process is given to itself. Its address is a TCP port: the
// frontend's for requests, and a worker's for its health and metrics.
type Site struct {
	vllm.Site
	Stores    string // the folder in which the processes of one node find each other
	Namespace string // see [Namespace]

	// Each is the first of a port for every data-parallel rank, or zero where there is no need.
	EventPort, TransferPort int
}

// NeedsEventPort reports whether m's workers publish their cache events on a port.
// A single rank takes a socket in its scratch folder, which keeps the prompts in them private.
func NeedsEventPort(m fleet.Model) bool { return m.Dynamo.KVEvents && m.Parallel.Data > 1 }

// NeedsTransferPort reports whether m's workers pass caches to each other.
func NeedsTransferPort(m fleet.Model) bool {
	return m.Role != fleet.Frontend && m.Dynamo.Prefill != nil
}

// prefix begins the name of each of a model's namespaces, and of no other model's.
func prefix(m fleet.Model) string {
	return fmt.Sprintf("launcherd-%.8x-", sha256.Sum256([]byte(fleet.Whole(m.Name))))
}

// Namespace returns the namespace of m's workers. Within one, Dynamo gives no traffic to a
// worker that describes the model otherwise than the first did, say with a longer context. So other
// settings get another, and the frontend serves both while the workers are replaced in turn.
func Namespace(m fleet.Model) string {
	env := map[string]string{}
	for name, value := range m.Env {
		if strings.HasPrefix(name, "DYN_") && !value.Secret { // each flag of Dynamo's own is also a variable
			env[name] = value.Text
		}
	}
	settings := []any{m.Runtime.Command, m.Source, m.Args, m.Speculative, env, m.Dynamo.KVEvents}
	if p := m.Dynamo.Prefill; p != nil {
		settings = append(settings, p.Args)
	}
	text, _ := json.Marshal(settings) // they are plain values
	return fmt.Sprintf("%s%.6x", prefix(m), sha256.Sum256(text))
}

// Command returns the command for one process of m, which is a part of a model.
// The variables that it names go on top of inherited.
func Command(m fleet.Model, p fleet.Placement, site Site, inherited fleet.Env) fleet.Command {
	flags, defaults := workerFlags, defaultEnv
	if m.Role == fleet.Frontend {
		flags, defaults = frontendFlags, frontendEnv
	}
	if m.Role == fleet.Frontend && m.Dynamo.Etcd != nil {
		// A node that loses its power closes no connection, and the frontend would wait on it for ever.
		defaults = defaults.With(fleet.Env{"DYN_HTTP_BACKEND_STREAM_TIMEOUT_SECS": {Text: fmt.Sprintf("%.0f", max(1, m.StallTimeout.Seconds()))}})
	}
	env := vllm.Env(m, site.Site, inherited)
	for name, value := range defaults {
		if _, set := inherited.With(env)[name]; !set {
			env[name] = value
		}
	}
	for name, text := range ownEnv(m, site) {
		env.Set(name, text)
	}
	return fleet.Command{Argv: slices.Concat(m.Runtime.Command, flags(m, p, site)), Env: env, Dir: m.Dir}
}

// Serve returns the words that follow the runtime's Python in a worker's command, up to the flags.
func Serve(source string) []string { return []string{"-m", "dynamo.vllm", "--model", source} }

func workerFlags(m fleet.Model, p fleet.Placement, site Site) []string {
	component, transfer := "backend", "kv_consumer"
	if m.Role == fleet.Prefilling {
		component, transfer = prefillComponent, "kv_producer"
	}
	flags := append(Serve(m.Source), "--served-model-name", fleet.Whole(m.Name), "--endpoint", fmt.Sprintf("dyn://%s.%s.%s", site.Namespace, component, endpoint))
	if m.Role != fleet.Aggregated {
		flags = append(flags, "--disaggregation-mode", string(m.Role), "--kv-transfer-config", fmt.Sprintf(`{"kv_connector":"NixlConnector","kv_role":%q}`, transfer))
	}
	if m.Dynamo.KVEvents {
		socket := "ipc://" + filepath.Join(site.Scratch, "kv-events")
		if site.EventPort != 0 {
			socket = "tcp://*:" + strconv.Itoa(site.EventPort) // given an address, vLLM would connect to it
		}
		config, _ := json.Marshal(map[string]any{"enable_kv_cache_events": true, "publisher": "zmq", "topic": "kv-events", "endpoint": socket})
		flags = append(flags, "--kv-events-config", string(config))
	}
	flags = slices.Concat(flags, vllm.EngineFlags(m, p, site.Site), m.Args)
	if m.Role != fleet.Prefilling {
		return flags
	}
	if m.Flags.TensorParallel != 0 { // the one in Args is the decoding workers'
		flags = append(flags, "--tensor-parallel-size", strconv.Itoa(p.Tensor))
	}
	return append(flags, m.Dynamo.Prefill.Args...)
}

func frontendFlags(m fleet.Model, _ fleet.Placement, site Site) []string {
	host, port, _ := net.SplitHostPort(site.Address.Addr)
	flags := []string{"-m", "dynamo.frontend", "--http-host", host, "--http-port", port, "--namespace-prefix", prefix(m), "--enable-anthropic-api", "--router-mode"}
	if m.Limits.Policy != fleet.CacheAware {
		return slices.Concat(flags, []string{string(m.Limits.Policy)}, m.Dynamo.FrontendArgs) // Dynamo has the same names for them
	}
	if flags = append(flags, "kv"); !m.Dynamo.KVEvents {
		flags = append(flags, "--no-router-kv-events")
	}
	if m.Dynamo.Etcd != nil {
		flags = append(flags, "--router-replica-sync")
	}
	return append(flags, m.Dynamo.FrontendArgs...)
}

// What a worker and a frontend get unless the operator says otherwise.
var (
	defaultEnv = fleet.Env{
		"DYN_REQUEST_PLANE":            {Text: "tcp"},
		"DYN_EVENT_PLANE":              {Text: "zmq"},
		"DYN_SDK_DISABLE_ANSI_LOGGING": {Text: "1"},
		// The hashes of cached blocks have to agree between processes.
		"PYTHONHASHSEED": {Text: "0"},
		// Without the access logs. Our own questions would fill them, and pass for the progress of a start.
		"DYN_LOG": {Text: "info,tower_http=off,dynamo_llm::http::service::service_v2=off"},
	}
	frontendEnv = defaultEnv.With(fleet.Env{
		// Any user of the node could change its limits through it.
		"DYN_DISABLE_FRONTEND_ADMIN_API": {Text: "1"},
		// As vLLM does. The gateway's `priority` is such a field.
		"DYN_IGNORE_OPENAI_FE_UNSUPPORTED_FIELDS": {Text: "1"},
	})
)

// forever is how many seconds a process goes on with its requests after SIGTERM.
// By itself it would fail them after five, and it is launcherd that ends a drain.
const forever = "86400"

// ownEnv returns the variables by which launcherd keeps its hold on a process.
func ownEnv(m fleet.Model, site Site) map[string]string {
	env := map[string]string{"DYN_HTTP_GRACEFUL_SHUTDOWN_TIMEOUT_SECS": forever}
	loopback, port, _ := net.SplitHostPort(site.Address.Addr)
	if m.Role != fleet.Frontend {
		env = map[string]string{"DYN_GRACEFUL_SHUTDOWN_GRACE_PERIOD_SECS": forever, "DYN_SYSTEM_HOST": loopback, "DYN_SYSTEM_PORT": port}
	}
	if site.TransferPort != 0 {
		env["VLLM_NIXL_SIDE_CHANNEL_PORT"] = strconv.Itoa(site.TransferPort)
	}
	address := m.Dynamo.Address
	if m.Dynamo.Etcd != nil {
		env["DYN_DISCOVERY_BACKEND"], env["ETCD_ENDPOINTS"] = "etcd", strings.Join(m.Dynamo.Etcd, ",")
		// Other nodes' frontends would ask the worker's own port for the tokenizer. That port can
		// also put the engine to sleep or change its weights, so it stays on loopback.
		env["DYN_SELF_HOST_METADATA"] = "0"
	} else {
		env["DYN_DISCOVERY_BACKEND"], env["DYN_FILE_KV"] = "file", filepath.Join(site.Stores, strings.TrimSuffix(prefix(m), "-"))
		address = cmp.Or(address, loopback)
	}
	if address != "" {
		for _, name := range addressVariables {
			env[name] = address
		}
	}
	return env
}

var addressVariables = []string{"DYN_TCP_RPC_HOST", "DYN_TCP_RESPONSE_STREAM_HOST", "DYN_EVENT_PLANE_HOST", "VLLM_NIXL_SIDE_CHANNEL_HOST"}
