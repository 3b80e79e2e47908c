package config

import (
	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

var modelKeys = scope[model]{table: "models", readers: map[string]func(*model, value){
	// A Hugging Face repository or a path. It is a path if it exists, or begins with `/`, `./`, `../` or `~/`.
	// Default: required
	"model": func(m *model, v value) { m.Source = v.modelSource() },

	// The runtime's name.
	// Default: `"default"`
	"runtime": func(m *model, v value) { m.Runtime.Name = v.text() },

	// Further names that it answers to.
	// Default: none
	"aliases": func(m *model, v value) { m.addAliases(v, v.names()) },

	// The number of workers, or `"fill"` for as many as the GPUs allow, [borrowing](operations.md#loading-on-demand) those of
	// unloaded models.
	// Default: `1`
	"replicas": func(m *model, v value) { m.Replicas = v.countOr("fill", fleet.Fill, maxReplicas) },

	// GPUs that share each layer, or `"auto"` for the fewest that fit. The same as `-tp` in `args`.
	// Default: `1`
	"tensor_parallel": func(m *model, v value) { m.Parallel.Tensor = v.countOr("auto", fleet.Auto, vllm.MaxParallelSize) },

	// The same as `-pp`.
	// Default: `1`
	"pipeline_parallel": func(m *model, v value) { m.Parallel.Pipeline = v.count(1, vllm.MaxParallelSize) },

	// The same as `-dp`: vLLM's own replicas, inside one worker.
	// Default: `1`
	"data_parallel": func(m *model, v value) { m.Parallel.Data = v.count(1, vllm.MaxParallelSize) },

	// Only these GPUs, numbered as by `nvidia-smi`, or these TPU chips: `[0, 1]` or `"0,1"`. There must be enough for every
	// replica, or for one where `memory` is set.
	// Default: any
	"devices": func(m *model, v value) { m.Devices = v.devices() },

	// Its share of each GPU, as `"6GiB"` or `"10%"`, which lets models share one.
	// Default: whole GPUs
	"memory": func(m *model, v value) { m.Memory = v.share() },

	// [vLLM's flags](#vllms-flags), as a string or an array.
	// Default: none
	"args": func(m *model, v value) { m.Args = v.words() },

	// Variables, over the runtime's.
	// Default: none
	"env": func(m *model, v value) { m.Env = m.Env.With(v.env(reservedEnv)) },

	// A file of secret variables, over the runtime's.
	// Default: none
	"env_file": func(m *model, v value) { m.Env = v.envFile(reservedEnv).With(m.Env) },

	// vLLM's `--speculative-config`, as a table or a string of JSON. It is passed whole.
	// Default: none
	"speculative": func(m *model, v value) { m.Speculative = v.speculation() },

	// The tokens, of prompt and reply together, that most requests stay within. It must be less than the context. Several replicas
	// then form [a short and a long pool](tpu.md#most_model_len), on any hardware.
	// Default: none
	"most_model_len": func(m *model, v value) { m.Split.MostLen = v.count(minMostLen, maxMostLen) },

	// With `most_model_len`: how many replicas keep the whole context.
	// Default: `1`
	"long_replicas": func(m *model, v value) { m.Split.Long = v.count(1, maxReplicas) },

	// How long a start-up, or a [worker with requests](hangs.md), may make no progress.
	// Default: `"2m"`
	"stall_timeout": func(m *model, v value) { m.StallTimeout = v.duration() },

	// Or `"on-demand"`: it [runs only while it is asked for](operations.md#loading-on-demand).
	// Default: `"always"`
	"load": func(m *model, v value) { m.OnDemand = v.oneOf("always", "on-demand") == "on-demand" },

	// How long an on-demand model stays loaded after its last request.
	// Default: `"10m"`
	"idle_timeout": func(m *model, v value) { m.IdleTimeout = v.duration() },

	// [Stages](#stages), each in `[models.NAME.stages.STAGE]`.
	// Default: none
	"stages": func(m *model, v value) { m.Stages = v.stages() },

	// Or `"concurrency"` or `"utilization"`. Left out, it is the one whose keys are given. Another detector's key is an error.
	// Default: `"aimd"`
	"admission.detector": func(m *model, v value) { m.Limits.Detector = v.detector() },

	// For `aimd`: the engine queue, per worker, that counts as overload.
	// Default: `8`
	"admission.max_waiting_requests": func(m *model, v value) { m.Limits.MaxWaiting = v.count(1, maxRequests) },

	// For `aimd`: the window's ceiling.
	// Default: 4 x all workers' `--max-num-seqs`, or 8,192 without that flag
	"admission.max_concurrency": func(m *model, v value) { m.Limits.MaxConcurrency = v.count(1, maxRequests) },

	// For `concurrency`: the sequences on each worker, running and waiting. It is llm-d's `maxConcurrency`, N + B.
	// Default: required by its detector
	"admission.concurrency": func(m *model, v value) { m.Limits.Concurrency = v.count(1, maxRequests) },

	// For `concurrency`: the share by which a worker may pass that for prompts that it has cached, up to 1: `0.1` or `"10%"`.
	// Default: `0`
	"admission.headroom": func(m *model, v value) { m.Limits.Headroom = v.fraction(true) },

	// For `utilization`: the engine queue at which a worker is saturated.
	// Default: `5`
	"admission.queue_depth": func(m *model, v value) { m.Limits.QueueDepth = v.count(1, maxRequests) },

	// For `utilization`: the share of the KV cache at which it is.
	// Default: `0.8`
	"admission.kv_usage": func(m *model, v value) { m.Limits.KVUsage = v.fraction(false) },

	// Requests that may wait. With `0`, overload is a 429 at once.
	// Default: `10000`
	"queue.max_requests": func(m *model, v value) { m.Limits.QueueRequests = v.count(0, maxRequests) },

	// The total size of the bodies that wait.
	// Default: `"2GiB"`
	"queue.max_bytes": func(m *model, v value) { m.Limits.QueueBytes = v.size() },

	// How long one request may wait.
	// Default: `"10m"`
	"queue.max_wait": func(m *model, v value) { m.Limits.QueueWait = v.duration() },

	// A request that should expect a longer wait is refused on arrival.
	// Default: none
	"queue.wait_budget": func(m *model, v value) { m.Limits.WaitBudget = v.duration() },

	// Or `"adaptive"`, or the baseline `"literal"`. See [the policy](policy.md).
	// Default: `"off"`
	"tuning.policy": func(m *model, v value) { m.Adapting.Policy = v.tuningPolicy() },

	// The time from a request's arrival within which its first token should come.
	// Default: `"2s"`
	"tuning.ttft_goal": func(m *model, v value) { m.Limits.Goal.TTFT = v.duration() },

	// The most that its tokens should be apart, on average.
	// Default: `"100ms"`
	"tuning.tpot_goal": func(m *model, v value) { m.Limits.Goal.TPOT = v.duration() },

	// Whether the policy may restart the workers, one at a time, to change speculation or the variant.
	// Default: `false`
	"tuning.restarts": func(m *model, v value) { m.restarts = v.boolean() },

	// For how long such a change must have been called for.
	// Default: `"10m"`
	"tuning.restart_after": func(m *model, v value) { m.Adapting.RestartAfter = v.duration() },

	// Quantizations that it may use, each cheaper than the one before. Each is other weights, flags, or both: `["--kv-cache-dtype
	// fp8", "org/name-AWQ"]`.
	// Default: none
	"tuning.variants": func(m *model, v value) { m.Adapting.Variants = v.variants() },

	// Or `"least-loaded"`, `"round-robin"`, or a [plugin](#plugins)'s name, with `cache-aware` behind it. See
	// [routing](routing.md).
	// Default: `"cache-aware"`
	"routing.policy": func(m *model, v value) { m.Limits.Policy = fleet.Policy(v.text()) },

	// For Dynamo: workers tell its router what they have cached. With `false` the router guesses.
	// Default: `true`
	"routing.kv_events": func(m *model, v value) { m.dynamo.KVEvents = v.boolean() },

	// For Dynamo: further flags for the model's frontend.
	// Default: none
	"frontend_args": func(m *model, v value) { m.dynamo.FrontendArgs = v.words() },

	// For Dynamo: any `prefill` key sets [workers apart](dynamo.md#prefill-and-decode-apart) to read prompts, and the model's own
	// then only decode.
	// Default: `1`
	"prefill.replicas": func(m *model, v value) { m.prefill.Replicas = v.count(1, maxReplicas) },

	// The GPUs of each of those.
	// Default: the model's
	"prefill.tensor_parallel": func(m *model, v value) { m.prefill.Tensor = v.count(1, vllm.MaxParallelSize) },

	// Their flags, after the model's `args`.
	// Default: none
	"prefill.args": func(m *model, v value) { m.prefill.Args = v.words() },
}}
