package vllm

import "regexp"

// A logSignature is a known failure.
type logSignature struct {
	pattern *regexp.Regexp
	outlook failureOutlook
	reason  string // $1 is the pattern's first group, which takes only a number, a flag or a fixed word
}

// A failureOutlook says when a failure happens and whether trying again can help.
type failureOutlook int

const (
	stopsEveryStart failureOutlook = iota
	stopsOneStart
	stopsServing // and may stop one start
)

func onLine(pattern string, outlook failureOutlook, reason string) logSignature {
	return logSignature{regexp.MustCompile(pattern), outlook, reason}
}

// failureCauses name a root cause. The earliest line that matches any of them
// decides; among those that match one line, the first here.
var failureCauses = []logSignature{
	// Flags.
	onLine(`error: unrecognized arguments: (--?[\w.-]{1,60})`, stopsEveryStart,
		"this vLLM has no flag $1: correct it in `args`, or name a `runtime` that has it"),
	onLine(`error: argument (--?[\w.-]{1,60})`, stopsEveryStart,
		"vLLM refuses the value of $1: correct it in `args`"),
	onLine(`^(vllm|\S+\.py)( serve)?: error: `, stopsEveryStart,
		"vLLM refuses its command line: correct `args`"),
	onLine(`heads \((\d+)\) must be divisible by tensor parallel size`, stopsEveryStart,
		"the model's $1 attention heads do not split evenly over the GPUs: set `tensor_parallel` to a divisor of $1"),
	onLine(`must be divisible by tensor parallel size|^AssertionError: \d+ is not divisible by \d+`, stopsEveryStart,
		"the model does not split evenly over the GPUs: change `tensor_parallel`"),
	onLine(`is greater than the derived max_model_len \(\w+=(\d+)`, stopsEveryStart,
		"the context is longer than the model allows: put --max-model-len $1 or less in `args`"),
	onLine(`is greater than the derived max_model_len`, stopsEveryStart,
		"the context is longer than the model allows: lower --max-model-len in `args`"),
	onLine(`Pipeline parallelism is not supported for this model`, stopsEveryStart,
		"the model cannot be split by layers: set `pipeline_parallel` to 1, and raise `tensor_parallel`"),
	onLine(`invalid tool call parser|invalid reasoning parser|--enable-auto-tool-choice requires`, stopsEveryStart,
		"a parser is missing or unknown: correct --tool-call-parser or --reasoning-parser in `args`"),

	// The model's files.
	onLine(`Repo id must (be in the form|use alphanumeric)`, stopsEveryStart,
		"`model` is neither a folder that exists nor the name of a hub repository: correct it"),
	onLine(`GatedRepoError|(Cannot|trying to) access (a )?gated repo`, stopsEveryStart,
		"the model is gated: accept its terms on the hub, and put that account's HF_TOKEN in the runtime's `env_file`"),
	onLine(`RevisionNotFoundError`, stopsEveryStart,
		"the model has no such revision: correct --revision in `args`"),
	onLine(`RepositoryNotFoundError|Repository Not Found|is not a valid model identifier`, stopsEveryStart,
		"the hub has no such model, or it is private: correct `model`, or put HF_TOKEN in the runtime's `env_file`"),
	onLine(`HfHubHTTPError: .*\b40[13] |Invalid user token`, stopsEveryStart, hubRefuses),
	onLine(`outgoing traffic has been disabled|OfflineModeIsEnabled`, stopsEveryStart,
		"the model is not in the cache and downloads are off: correct `model` or HF_HOME, or take HF_HUB_OFFLINE out of `env`"),
	onLine(`couldn't connect to 'http|check your internet connection|HTTPS?ConnectionPool\(|^(httpx|httpcore)\d?\.(Connect|Proxy|ReadTimeout)|LocalEntryNotFoundError: (Got|An error happened)|HTTPError: .*\b(429|5\d\d) `, stopsOneStart,
		"the model hub cannot be reached: check the network and HTTPS_PROXY in `env`, or point `model` at a local folder"),
	onLine("`trust_remote_code=True`|--trust-remote-code", stopsEveryStart,
		"the model runs code of its own: if you trust it, add --trust-remote-code to `args`"),
	onLine(`Model architectures? .*(not supported|Transformers backend)|does not recognize this architecture`, stopsEveryStart,
		"this vLLM does not support the model's architecture: change `model`, or name a `runtime` with another version"),

	// Memory.
	onLine(`(?:estimated maximum model length is|stored in KV cache \() ?([1-9]\d*)`, stopsEveryStart,
		"the context does not fit in the KV cache: put --max-model-len $1 in `args`, or raise `memory` or `tensor_parallel`"),
	onLine(`larger than the available KV cache`, stopsEveryStart,
		"the context does not fit in the KV cache: lower --max-model-len in `args`, or raise `memory` or `tensor_parallel`"),
	onLine(`exceeds available Mamba cache blocks \((\d+)\)`, stopsEveryStart,
		"the cache holds the state of only $1 sequences: put --max-num-seqs $1 or less in `args`, or raise `memory`"),
	onLine(`No available memory for the cache blocks`, stopsEveryStart,
		"the weights leave no memory for the KV cache: raise `memory` or `tensor_parallel`"),
	onLine(`Free memory on device .* on startup is less than`, stopsOneStart,
		"something else holds the GPU's memory: end it (`launcherctl devices` names it), or lower `memory`"),
	onLine(`Available memory on node .* is less than`, stopsOneStart,
		"the host has too little free memory for the KV cache: free some, or lower VLLM_CPU_KVCACHE_SPACE in `env`"),
	onLine(`Error in memory profiling`, stopsOneStart,
		"another program freed GPU memory while vLLM measured it: if this repeats, choose other `devices`"),
	onLine(`CUDA out of memory occurred when warming up`, stopsEveryStart,
		"the GPU ran out of memory during warm-up: lower --max-num-seqs in `args`, or lower `memory`"),
	onLine(`not enough GPU memory|`+gpuMemoryRanOut, stopsEveryStart,
		"the model does not fit in GPU memory: raise `tensor_parallel`, or choose a smaller or quantized `model`"),
	onLine(gpuMemoryRanOut, stopsServing,
		"the GPU ran out of memory under load: lower `memory`, or --max-num-batched-tokens in `args`"),

	// The host.
	onLine(`Address already in use|EADDRINUSE`, stopsOneStart,
		"a port or socket that vLLM needs is taken: if this repeats, take any fixed port out of `args` and `env`"),
	onLine(`Insufficient space in /dev/shm`, stopsEveryStart,
		"/dev/shm is too small for the ranks to talk through: enlarge it, or lower `tensor_parallel`"),
	onLine(`No space left on device|Disk quota exceeded`, stopsEveryStart,
		"a disk is full: free some space, or point HF_HOME and VLLM_CACHE_ROOT in `env` at a larger one"),
	onLine(`is larger than the number of available GPUs`, stopsEveryStart,
		"vLLM sees fewer GPUs than it needs: lower `tensor_parallel`, or widen `devices`"),
	onLine(`driver on your system is too old|driver version is insufficient|PTX was compiled with an unsupported toolchain`, stopsEveryStart,
		"the NVIDIA driver is too old for this vLLM: upgrade it, or name a `runtime` that `launcherctl runtime install` made for it"),
	onLine(`Error 802|system not yet initialized`, stopsOneStart,
		"the NVLink fabric is not up yet (CUDA error 802): if this lasts, check the nvidia-fabricmanager service"),
	onLine(`Failed to infer device type|No CUDA GPUs are available|Found no NVIDIA driver|^ImportError: libcuda\.so`, stopsEveryStart,
		"vLLM finds no usable device: check the driver with nvidia-smi, or name a `runtime` built for this machine"),
	onLine(`no kernel image is available`, stopsEveryStart,
		"this vLLM has no kernels for the GPU: name a `runtime` built for it, or choose other `devices`"),
	onLine(`Bfloat16 is only supported on GPUs`, stopsEveryStart,
		"the GPU is too old for bfloat16: add --dtype float16 to `args`"),
	onLine(`is not supported for the current GPU`, stopsEveryStart,
		"the GPU is too old for the model's quantization: choose another checkpoint as `model`, or other `devices`"),
	onLine(`No valid attention backend found|Selected backend \S+ is not valid`, stopsEveryStart,
		"no attention kernel suits this GPU and these settings: take --attention-backend, --kv-cache-dtype or --block-size out of `args`"),
	onLine(`Failed to find C compiler|fatal error: Python\.h: No such file`, stopsEveryStart,
		"Triton cannot compile its kernels: install a C compiler and Python's headers, as with `apt install gcc python3-dev`"),
	onLine(`InvalidCxxCompiler: `, stopsEveryStart,
		"PyTorch cannot compile the model: install a C++ compiler, as with `apt install g++`, or put --enforce-eager in `args`"),
	onLine(`Could not find nvcc`, stopsEveryStart,
		"a kernel has to be compiled, and there is no nvcc: install the CUDA toolkit, and set CUDA_HOME in `env`"),
	onLine(`CUDA error: uncorrectable (ECC|NVLink) error`, stopsServing,
		"a GPU has had an uncorrectable $1 error: see `launcherctl devices` and `dmesg`"),
	onLine(`NCCL error`, stopsServing,
		"the ranks cannot talk to each other: set NCCL_DEBUG=INFO in `env` to see why"),
	onLine(`RPC call to \S+ timed out`, stopsServing,
		"a rank stopped answering: if it is only slow, raise VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS in `env`"),
	onLine(`Timed out waiting for engine core`, stopsOneStart,
		"vLLM gave up waiting for its engine to load: raise VLLM_ENGINE_READY_TIMEOUT_S in `env`"),
}

const (
	gpuMemoryRanOut = `CUDA out of memory|CUDA error: out of memory`
	hubRefuses      = "the hub refuses access to the model: check `model`, and put a valid HF_TOKEN in the runtime's `env_file`"
)

// failureClasses name only a kind of cause, and count where failureCauses has none.
var failureClasses = []logSignature{
	onLine(`\b40[13] (Client Error|Unauthorized|Forbidden)`, stopsEveryStart, hubRefuses),
	onLine(`Invalid repository ID or local directory|Cannot find any model weights`, stopsEveryStart,
		"no config.json or no weights were found for the model: correct `model`"),
	onLine(pydanticDetail.String(), stopsEveryStart,
		"vLLM refuses its settings: correct `args` or `speculative`"),
	onLine(`^(ModuleNotFoundError|ImportError): `, stopsEveryStart,
		"a Python package is missing or broken: name a `runtime` made by `launcherctl runtime install --with PACKAGE`"),
	onLine(`LocalEntryNotFoundError`, stopsEveryStart,
		"the model is not in the cache: correct `model`, or HF_HOME in `env`"),
}

// failureEchoes follow from a failure in another process, and say nothing of its cause.
var failureEchoes = []logSignature{
	onLine(`died unexpectedly`, stopsServing, "one of vLLM's ranks crashed"),
	onLine(`EngineDeadError|engine core exited unexpectedly`, stopsServing, "vLLM's engine core died"),
}
