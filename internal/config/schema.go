package config

import (
	"time"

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
	// Workers' [records and logs](operations.md#stored-formats).
	// Default: `/var/lib/launcherd` for the file in `/etc/launcherd`, else `~/.local/state/launcherd`
	"state_dir": func(n *node, v value) { n.StateDir = v.path() },

	// Where `launcherctl` finds the daemon.
	// Default: `/run/launcherd/control.sock` for the file in `/etc/launcherd`, else `control.sock` in `state_dir`
	"control_socket": func(n *node, v value) { n.ControlSocket = v.path() },

	// A list of up to 60 of `"HOST:PORT"`, `"[::1]:PORT"` or `"unix:PATH"`. A bare port is on 127.0.0.1, and port 0 is any free one.
	// Default: `"127.0.0.1:8000"`
	"gateway.listen": func(n *node, v value) { n.listen, n.Gateway.Listen = v, v.addresses() },

	// `"none"` accepts that anyone who can reach the gateway may use it. Listening beyond loopback needs this or a [key](#keys). An
	// error beside keys.
	// Default: unset
	"gateway.auth": func(n *node, v value) { n.readAuth(v) },

	// A PEM certificate chain, to serve HTTPS.
	// Default: none
	"gateway.tls_cert": func(n *node, v value) { n.tlsCert, n.Gateway.TLSCert = v, v.path() },

	// Its private key, with no passphrase. Both or neither, and they must match.
	// Default: none
	"gateway.tls_key": func(n *node, v value) { n.tlsKey, n.Gateway.TLSKey = v, v.path() },

	// The origins that browsers may call from, such as `"https://chat.example.com"`, or `"*"`. Letter case, a trailing slash and a
	// default port make no difference.
	// Default: none
	"gateway.cors_origins": func(n *node, v value) { n.Access.Origins = v.origins() },

	// Priorities by the name in llm-d's objective header: `{ premium = 10, batch = -1 }`.
	// Default: none
	"gateway.objectives": func(n *node, v value) { n.Access.Objectives = v.objectives() },

	// The largest request body.
	// Default: `"64MiB"`
	"gateway.max_body": func(n *node, v value) { n.Gateway.MaxBody = v.size() },

	// A file that gets [a line for each request](access-log.md), such as `"/var/log/launcherd/access.log"`.
	// Default: none
	"gateway.access_log": func(n *node, v value) { n.Gateway.AccessLog = v.path() },

	// The address of each worker's own metrics port.
	// Default: `"127.0.0.1"`
	"metrics.host": func(n *node, v value) { n.Metrics.Host = v.host() },

	// Where the search for free metrics ports starts.
	// Default: `18081`
	"metrics.first_port": func(n *node, v value) { n.Metrics.FirstPort = v.count(1, 65535) },

	// A saved `nvidia-smi topo -m` or `launcherctl devices --json` to use instead.
	// Default: probe the GPUs
	"devices.topology": func(n *node, v value) { n.Topology = v.path() },

	// Where [TPUs](tpu.md) are looked for. Planning needs nothing else.
	// Default: `"/sys"`
	"devices.sysfs": func(n *node, v value) { n.Sysfs = v.sysfs() },

	"runtimes": func(n *node, v value) { n.runtimeTables = appendNamed(n.runtimeTables, v, maxNamed) },
	"models":   func(n *node, v value) { n.modelTables = appendNamed(n.modelTables, v, maxNamed) },
	"plugins":  func(n *node, v value) { n.pluginTables = appendNamed(n.pluginTables, v, maxNamed) },
	"keys":     func(n *node, v value) { n.keyTables = appendNamed(n.keyTables, v, maxKeys) },
}}

// namedTables are those that hold a table for each name, and so may be spread over files.
var namedTables = []string{"models", "runtimes", "plugins", "keys"}

var keyKeys = scope[Key]{table: "keys", readers: map[string]func(*Key, value){
	// Holds the secret and nothing else: 8 to 4,096 printable ASCII characters with no spaces. White space around it is ignored. No
	// two keys may share a secret, and a file that every user may read is a warning.
	// Default: required
	"file": (*Key).readSecret,

	// Higher goes first.
	// Default: `0`
	"priority": func(k *Key, v value) { k.Priority = v.priority() },

	// The models that it may use, each with its stages and adapters. An alias stands for its model.
	// Default: all
	"models": func(k *Key, v value) { k.Models = v.modelNames() },

	// Its requests under way at once, over all models.
	// Default: no limit
	"max_concurrency": func(k *Key, v value) { k.MaxConcurrency = v.count(1, maxRequests) },

	// Makes each value of this header a tenant. It cannot be one that carries a credential.
	// Default: none
	"tenant_header": func(k *Key, v value) { k.TenantHeader = v.tenantHeader() },

	// What its holder may decide for a request: any of `"priority"`, `"tenant"` and `"worker"`.
	// Default: none
	"allow": (*Key).readAllow,
}}

var runtimeKeys = scope[runtime]{table: "runtimes", readers: map[string]func(*runtime, value){
	// The program and its first arguments, as an array or a string. `serve MODEL FLAGS...` is appended.
	// Default: see below
	"command": func(r *runtime, v value) { r.Command = v.engineCommand() },

	// Or `"dynamo"`, whose `command` is required and is the Python of its environment.
	// Default: `"vllm"`
	"kind": func(r *runtime, v value) { r.isDynamo = v.oneOf("vllm", "dynamo") == "dynamo" },

	// For Dynamo: the URLs of the etcd at which [several nodes](multi-node.md#one-dynamo-deployment-on-several-nodes) meet. A bare
	// host is `http://HOST:2379`.
	// Default: none
	"etcd": func(r *runtime, v value) { r.etcd = v.etcd() },

	// With `etcd`: the IP address at which the other nodes reach this one.
	// Default: as Dynamo chooses
	"address": func(r *runtime, v value) { r.address = v.ownAddress() },

	// In place of `command`: [an image](containers.md) with `vllm` on its `PATH`. A `.sif` file or an unpacked folder means
	// Apptainer.
	// Default: none
	"image": func(r *runtime, v value) { r.container.Image = v.image() },

	// `"podman"`, `"docker"` or `"apptainer"`.
	// Default: the first of these on `PATH`
	"container": func(r *runtime, v value) {
		r.container.Engine = fleet.ContainerEngine(v.oneOf("podman", "docker", "apptainer"))
	},

	// More flags for its `run` or `exec`, which come after launcherd's.
	// Default: none
	"container_args": func(r *runtime, v value) { r.container.Args = v.containerArgs() },

	// More paths for the container, each as `HOST`, `HOST:INSIDE`, or either with `:ro`.
	// Default: none
	"mounts": func(r *runtime, v value) { r.container.Mounts = v.mounts() },

	// `"tcp"` for an engine that cannot take `--uds`.
	// Default: `"unix"`
	"transport": func(r *runtime, v value) { r.Transport = v.oneOf("unix", "tcp") },

	// Variables for its workers; see [Environment](#environment).
	// Default: none
	"env": func(r *runtime, v value) { r.env = r.env.With(v.env(reservedEnv)) },

	// A file of secret variables.
	// Default: none
	"env_file": func(r *runtime, v value) { r.env = v.envFile(reservedEnv).With(r.env) },
}}

var pluginKeys = scope[fleet.Plugin]{table: "plugins", readers: map[string]func(*fleet.Plugin, value){
	// The program and its arguments, as an array or a string. It runs in the folder of this file.
	// Default: required
	"command": func(p *fleet.Plugin, v value) { p.Command = v.command("build it, or correct the path") },

	// Variables over the daemon's own, written as [for a worker](#environment).
	// Default: none
	"env": func(p *fleet.Plugin, v value) { p.Env = p.Env.With(v.env(nil)) },

	// A file of secret variables.
	// Default: none
	"env_file": func(p *fleet.Plugin, v value) { p.Env = v.envFile(nil).With(p.Env) },

	// How long one answer may take, up to `"10s"`.
	// Default: `"50ms"`
	"deadline": func(p *fleet.Plugin, v value) { p.Deadline = v.duration() },
}}
