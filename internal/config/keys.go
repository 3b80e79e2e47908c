package config

import (
	"time"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

// Limits on what the keys take.
const (
	maxNamed       = 256 // models, runtimes, plugins, objectives, and a model's stages
	maxKeys        = 4096
	maxItems       = 4096 // in an array, or words in a string
	maxReplicas    = 256
	maxDeviceIndex = 1023
	maxRequests    = 1_000_000
	maxPriority    = 1000 // either side of zero
	minMostLen     = 16   // one page of the cache
	maxMostLen     = 1 << 24
	maxDeadline    = 10 * time.Second
)

var nodeKeys = scope[node]{readers: map[string]func(*node, value){
	"state_dir":            func(n *node, v value) { n.StateDir = v.path() },
	"control_socket":       func(n *node, v value) { n.ControlSocket = v.path() },
	"gateway.listen":       func(n *node, v value) { n.listen, n.Gateway.Listen = v, v.addresses() },
	"gateway.max_body":     func(n *node, v value) { n.Gateway.MaxBody = v.size() },
	"gateway.auth":         func(n *node, v value) { n.readAuth(v) },
	"gateway.tls_cert":     func(n *node, v value) { n.tlsCert, n.Gateway.TLSCert = v, v.path() },
	"gateway.tls_key":      func(n *node, v value) { n.tlsKey, n.Gateway.TLSKey = v, v.path() },
	"gateway.cors_origins": func(n *node, v value) { n.Access.Origins = v.origins() },
	"gateway.objectives":   func(n *node, v value) { n.Access.Objectives = v.objectives() },
	"metrics.host":         func(n *node, v value) { n.Metrics.Host = v.host() },
	"metrics.first_port":   func(n *node, v value) { n.Metrics.FirstPort = v.count(1, 65535) },
	"devices.topology":     func(n *node, v value) { n.Topology = v.path() },
	"devices.sysfs":        func(n *node, v value) { n.Sysfs = v.sysfs() },
	"runtimes":             func(n *node, v value) { n.runtimeTables = appendNamed(n.runtimeTables, v, maxNamed) },
	"models":               func(n *node, v value) { n.modelTables = appendNamed(n.modelTables, v, maxNamed) },
	"plugins":              func(n *node, v value) { n.pluginTables = appendNamed(n.pluginTables, v, maxNamed) },
	"keys":                 func(n *node, v value) { n.keyTables = appendNamed(n.keyTables, v, maxKeys) },
}}

// namedTables are those that hold a table for each name, and so may be spread over files.
var namedTables = []string{"models", "runtimes", "plugins", "keys"}

var keyKeys = scope[Key]{table: "keys", readers: map[string]func(*Key, value){
	"file":            (*Key).readSecret,
	"priority":        func(k *Key, v value) { k.Priority = v.priority() },
	"models":          func(k *Key, v value) { k.Models = v.modelNames() },
	"max_concurrency": func(k *Key, v value) { k.MaxConcurrency = v.count(1, maxRequests) },
	"tenant_header":   func(k *Key, v value) { k.TenantHeader = v.tenantHeader() },
	"allow":           (*Key).readAllow,
}}

var pluginKeys = scope[fleet.Plugin]{table: "plugins", readers: map[string]func(*fleet.Plugin, value){
	"command":  func(p *fleet.Plugin, v value) { p.Command = v.command("build it, or correct the path") },
	"env":      func(p *fleet.Plugin, v value) { p.Env = p.Env.With(v.env(nil)) },
	"env_file": func(p *fleet.Plugin, v value) { p.Env = v.envFile(nil).With(p.Env) },
	"deadline": func(p *fleet.Plugin, v value) { p.Deadline = v.duration() },
}}

var runtimeKeys = scope[runtime]{table: "runtimes", readers: map[string]func(*runtime, value){
	"kind":      func(r *runtime, v value) { r.isDynamo = v.oneOf("vllm", "dynamo") == "dynamo" },
	"etcd":      func(r *runtime, v value) { r.etcd = v.etcd() },
	"address":   func(r *runtime, v value) { r.address = v.ownAddress() },
	"command":   func(r *runtime, v value) { r.Command = v.engineCommand() },
	"transport": func(r *runtime, v value) { r.Transport = v.oneOf("unix", "tcp") },
	"env":       func(r *runtime, v value) { r.env = r.env.With(v.env(reservedEnv)) },
	"env_file":  func(r *runtime, v value) { r.env = v.envFile(reservedEnv).With(r.env) },

	"image": func(r *runtime, v value) { r.container.Image = v.image() },
	"container": func(r *runtime, v value) {
		r.container.Engine = fleet.ContainerEngine(v.oneOf("podman", "docker", "apptainer"))
	},
	"container_args": func(r *runtime, v value) { r.container.Args = v.containerArgs() },
	"mounts":         func(r *runtime, v value) { r.container.Mounts = v.mounts() },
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
	"env":               func(m *model, v value) { m.Env = m.Env.With(v.env(reservedEnv)) },
	"env_file":          func(m *model, v value) { m.Env = v.envFile(reservedEnv).With(m.Env) },
	"speculative":       func(m *model, v value) { m.Speculative = v.speculation() },
	"most_model_len":    func(m *model, v value) { m.Split.MostLen = v.count(minMostLen, maxMostLen) },
	"long_replicas":     func(m *model, v value) { m.Split.Long = v.count(1, maxReplicas) },
	"stall_timeout":     func(m *model, v value) { m.StallTimeout = v.duration() },
	"load":              func(m *model, v value) { m.OnDemand = v.oneOf("always", "on-demand") == "on-demand" },
	"idle_timeout":      func(m *model, v value) { m.IdleTimeout = v.duration() },
	"routing.policy":    func(m *model, v value) { m.Limits.Policy = fleet.Policy(v.text()) },
	"stages":            func(m *model, v value) { m.Stages = v.stages() },

	"frontend_args":           func(m *model, v value) { m.dynamo.FrontendArgs = v.words() },
	"routing.kv_events":       func(m *model, v value) { m.dynamo.KVEvents = v.boolean() },
	"prefill.replicas":        func(m *model, v value) { m.prefill.Replicas = v.count(1, maxReplicas) },
	"prefill.tensor_parallel": func(m *model, v value) { m.prefill.Tensor = v.count(1, vllm.MaxParallelSize) },
	"prefill.args":            func(m *model, v value) { m.prefill.Args = v.words() },

	"admission.detector":             func(m *model, v value) { m.Limits.Detector = v.detector() },
	"admission.max_waiting_requests": func(m *model, v value) { m.Limits.MaxWaiting = v.count(1, maxRequests) },
	"admission.max_concurrency":      func(m *model, v value) { m.Limits.MaxConcurrency = v.count(1, maxRequests) },
	"admission.concurrency":          func(m *model, v value) { m.Limits.Concurrency = v.count(1, maxRequests) },
	"admission.headroom":             func(m *model, v value) { m.Limits.Headroom = v.fraction(true) },
	"admission.queue_depth":          func(m *model, v value) { m.Limits.QueueDepth = v.count(1, maxRequests) },
	"admission.kv_usage":             func(m *model, v value) { m.Limits.KVUsage = v.fraction(false) },
	"queue.max_requests":             func(m *model, v value) { m.Limits.QueueRequests = v.count(0, maxRequests) },
	"queue.max_bytes":                func(m *model, v value) { m.Limits.QueueBytes = v.size() },
	"queue.max_wait":                 func(m *model, v value) { m.Limits.QueueWait = v.duration() },
	"queue.wait_budget":              func(m *model, v value) { m.Limits.WaitBudget = v.duration() },

	"tuning.policy":        func(m *model, v value) { m.Adapting.Policy = v.tuningPolicy() },
	"tuning.ttft_goal":     func(m *model, v value) { m.Limits.Goal.TTFT = v.duration() },
	"tuning.tpot_goal":     func(m *model, v value) { m.Limits.Goal.TPOT = v.duration() },
	"tuning.restarts":      func(m *model, v value) { m.restarts = v.yesOrNo() },
	"tuning.restart_after": func(m *model, v value) { m.Adapting.RestartAfter = v.duration() },
	"tuning.variants":      func(m *model, v value) { m.Adapting.Variants = v.variants() },
}}
