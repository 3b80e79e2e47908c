package config

import (
	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

// Limits on what the keys take.
const (
	maxNamed       = 256  // models, and runtimes
	maxItems       = 4096 // in an array, or words in a string
	maxReplicas    = 256
	maxDeviceIndex = 1023
	maxRequests    = 1_000_000
)

var nodeKeys = scope[node]{readers: map[string]func(*node, value){
	"state_dir":          func(n *node, v value) { n.StateDir = v.path() },
	"control_socket":     func(n *node, v value) { n.ControlSocket = v.path() },
	"gateway.listen":     func(n *node, v value) { n.listen, n.Gateway.Listen = v, v.addresses() },
	"gateway.max_body":   func(n *node, v value) { n.Gateway.MaxBody = v.size() },
	"gateway.auth":       func(n *node, v value) { n.open = v.oneOf("none") != "" },
	"metrics.host":       func(n *node, v value) { n.Metrics.Host = v.host() },
	"metrics.first_port": func(n *node, v value) { n.Metrics.FirstPort = v.count(1, 65535) },
	"devices.topology":   func(n *node, v value) { n.Topology = v.path() },
	"runtimes":           func(n *node, v value) { n.runtimeTables = appendNamed(n.runtimeTables, v) },
	"models":             func(n *node, v value) { n.modelTables = appendNamed(n.modelTables, v) },
}}

var runtimeKeys = scope[runtime]{table: "runtimes", readers: map[string]func(*runtime, value){
	"kind":      func(_ *runtime, v value) { v.oneOf("vllm") },
	"command":   func(r *runtime, v value) { r.Command = v.command() },
	"transport": func(r *runtime, v value) { r.Transport = v.oneOf("unix", "tcp") },
	"env":       func(r *runtime, v value) { r.env = r.env.With(v.env()) },
	"env_file":  func(r *runtime, v value) { r.env = v.envFile().With(r.env) },
}}

var modelKeys = scope[model]{table: "models", readers: map[string]func(*model, value){
	"model":             func(m *model, v value) { m.Source = v.modelSource() },
	"runtime":           func(m *model, v value) { m.Runtime.Name = v.text() },
	"aliases":           func(m *model, v value) { m.addAliases(v, v.names()) },
	"replicas":          func(m *model, v value) { m.Replicas = v.countOr("fill", fleet.Fill, maxReplicas) },
	"tensor_parallel":   func(m *model, v value) { m.Parallel.Tensor = v.countOr("auto", fleet.Auto, vllm.MaxParallelSize) },
	"pipeline_parallel": func(m *model, v value) { m.Parallel.Pipeline = v.count(1, vllm.MaxParallelSize) },
	"data_parallel":     func(m *model, v value) { m.Parallel.Data = v.count(1, vllm.MaxParallelSize) },
	"devices":           func(m *model, v value) { m.Devices = v.devices() },
	"memory":            func(m *model, v value) { m.Memory = v.share() },
	"args":              func(m *model, v value) { m.Args = v.words() },
	"env":               func(m *model, v value) { m.Env = m.Env.With(v.env()) },
	"env_file":          func(m *model, v value) { m.Env = v.envFile().With(m.Env) },
	"speculative":       func(m *model, v value) { m.Speculative = v.speculation() },
	"stall_timeout":     func(m *model, v value) { m.StallTimeout = v.duration() },
	"load":              func(_ *model, v value) { v.oneOf("always") },
	"routing.policy":    func(_ *model, v value) { v.oneOf("least-loaded") },

	"admission.max_waiting_requests": func(m *model, v value) { m.Limits.MaxWaiting = v.count(1, maxRequests) },
	"admission.max_concurrency":      func(m *model, v value) { m.Limits.MaxConcurrency = v.count(1, maxRequests) },
	"queue.max_requests":             func(m *model, v value) { m.Limits.QueueRequests = v.count(0, maxRequests) },
	"queue.max_bytes":                func(m *model, v value) { m.Limits.QueueBytes = v.size() },
	"queue.max_wait":                 func(m *model, v value) { m.Limits.QueueWait = v.duration() },
}}

// unsupported holds the keys, and the values of keys, that are set aside for
// features that this release lacks, each with what to do instead.
var unsupported = map[string]string{
	"keys":          "remove it, and keep the gateway on loopback or behind a proxy that checks keys",
	"plugins":       "remove it",
	"devices.sysfs": "remove it",

	"runtimes.kind=dynamo":    `use "vllm"`,
	"runtimes.image":          "name an installed vLLM with command",
	"runtimes.container":      "remove it",
	"runtimes.container_args": "remove it",
	"runtimes.mounts":         "remove it",

	"models.stages":                     "remove it, and send the sampling settings with each request",
	"models.most_model_len":             "remove it",
	"models.load=on-demand":             `use "always"`,
	"models.idle_timeout":               "remove it",
	"models.routing.policy=cache-aware": `use "least-loaded"`,
	"models.routing.policy=round-robin": `use "least-loaded"`,
}
