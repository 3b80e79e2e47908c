package vllm

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"launcherd/internal/fleet"
)

// requireDiagnosis wants d's reason to hold want's, and its line to begin with want's.
func requireDiagnosis(t *testing.T, d, want fleet.Diagnosis) {
	t.Helper()
	if !strings.Contains(d.Reason, want.Reason) || !strings.HasPrefix(d.Line, want.Line) || d.Permanent != want.Permanent {
		t.Errorf("\n got %+v\nwant %+v", d, want)
	}
}

func requireQuotable(t *testing.T, line string) {
	t.Helper()
	if len(line) > maxShownLine || !utf8.ValidString(line) || strings.ContainsFunc(line, unicode.IsControl) {
		t.Errorf("line is unfit for a terminal: %q", line)
	}
}

func TestCapturedFailuresNameTheSettingToChange(t *testing.T) {
	for name, want := range map[string]fleet.Diagnosis{
		"fail-unknown-flag":             {Reason: "--no-such-flag: correct it in `args`", Line: "vllm: error: unrecognized", Permanent: true},
		"fail-tp-heads":                 {Reason: "`tensor_parallel` to a divisor of 9", Line: "Value error, Total number", Permanent: true},
		"fail-kv-cache-too-small":       {Reason: "--max-model-len 256 in `args`", Line: "ValueError: To serve", Permanent: true},
		"fail-max-model-len-over-model": {Reason: "--max-model-len 8192 or less", Line: "Value error, User-specified", Permanent: true},
		"fail-model-not-found":          {Reason: "`model` is neither", Line: "huggingface_hub.errors.HFValidationError", Permanent: true},
		"fail-model-not-cached-offline": {Reason: "HF_HUB_OFFLINE", Line: "huggingface_hub.errors.LocalEntryNotFoundError", Permanent: true},
		"fail-port-in-use":              {Reason: "is taken", Line: "OSError: [Errno 98]"},
		"fail-stale-socket":             {Reason: "is taken", Line: "OSError: [Errno 98]"},
		"engine-killed":                 {Reason: "engine core died", Line: "[shutdown] MPClient: engine core exited"},
	} {
		t.Run(name, func(t *testing.T) {
			requireDiagnosis(t, Diagnose([]byte(captured(t, "log-"+name)), fleet.Exit{Code: 1}), want)
		})
	}
}

const (
	loggedError     = "\x1b[1;36m(EngineCore pid=7)\x1b[0;0m ERROR 12-25 10:00:00 [core.py:1] "
	genericLastLine = "RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {'EngineCore': 1}\n"
)

func TestEachKnownFailureWinsOverTheGenericLastLine(t *testing.T) {
	for _, c := range []struct {
		line, mend string
		permanent  bool
	}{
		{"vllm serve: error: argument --dtype: invalid choice: 'fp7'", "value of --dtype", true},
		{"vllm serve: error: ambiguous option: --max could match --max-loras", "`args`", true},
		{"AssertionError: 1408 is not divisible by 3", "`tensor_parallel`", true},
		{"Value error, 9 is greater than the derived max_model_len (None)", "lower --max-model-len", true},
		{"Value error, num_speculative_tokens must be provided", "`speculative`", true},
		{"Input should be greater than 0 [type=greater_than, input_value=-1, input_type=int]", "`args`", true},
		{"huggingface_hub.errors.GatedRepoError: 401 Client Error.", "accept its terms", true},
		{"huggingface_hub.errors.RepositoryNotFoundError: 404 Client Error.", "correct `model`", true},
		{"huggingface_hub.errors.RevisionNotFoundError: 404 Client Error.", "--revision", true},
		{"httpx.HTTPStatusError: Client error '401 Unauthorized' for url", "HF_TOKEN in the runtime's `env_file`", true},
		{"httpx2.ConnectError: [Errno -3] Temporary failure in name resolution", "cannot be reached", false},
		{"huggingface_hub.errors.LocalEntryNotFoundError: Got: ConnectTimeout: timed out", "cannot be reached", false},
		{"huggingface_hub.errors.HfHubHTTPError: 503 Server Error", "cannot be reached", false},
		{"huggingface_hub.errors.LocalEntryNotFoundError", "not in the cache", true},
		{"Value error, Invalid repository ID or local directory specified: 'x'.", "correct `model`", true},
		{"Please pass the argument `trust_remote_code=True` to allow custom code to be run.", "--trust-remote-code", true},
		{"Value error, Model architectures ['Novel'] are not supported for now.", "architecture", true},
		{"ValueError: 9 GiB is needed, which is larger than the available KV cache memory (0.0 GiB).", "lower --max-model-len", true},
		{"ValueError: No available memory for the cache blocks.", "raise `memory`", true},
		{"ValueError: Free memory on device cuda:0 (3/80 GiB) on startup is less than desired", "holds the GPU", false},
		{"ValueError: Available memory on node 0 (1/8 GiB) on kv cache allocation is less than requested", "VLLM_CPU_KVCACHE_SPACE", false},
		{"AssertionError: Error in memory profiling. Initial free memory 3 GiB", "freed GPU memory", false},
		{"Failed to load model - not enough GPU memory.", "raise `tensor_parallel`", true},
		{"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB", "raise `tensor_parallel`", true},
		{"RuntimeError: CUDA out of memory occurred when warming up sampler", "--max-num-seqs", true},
		{"RuntimeError: Insufficient space in /dev/shm for queue", "enlarge", true},
		{"OSError: [Errno 28] No space left on device", "HF_HOME", true},
		{"Value error, World size (4) is larger than the number of available GPUs (2)", "lower `tensor_parallel`", true},
		{"RuntimeError: The NVIDIA driver on your system is too old (found version 12040).", "too old", true},
		{"RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized", "fabric", false},
		{"RuntimeError: Failed to infer device type, please set", "no usable device", true},
		{"RuntimeError: CUDA error: no kernel image is available for execution", "no kernels", true},
		{"ValueError: Bfloat16 is only supported on GPUs with compute capability of at least 8.0.", "--dtype float16", true},
		{"ModuleNotFoundError: No module named 'arctic_inference'", "--with PACKAGE", true},
		{"RuntimeError: NCCL error: unhandled system error", "NCCL_DEBUG=INFO", false},
		{"TimeoutError: RPC call to execute_model timed out.", "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS", false},
		{"TimeoutError: Timed out waiting for engine core processes to start.", "VLLM_ENGINE_READY_TIMEOUT_S", false},
		{"Worker proc VllmWorker-1 died unexpectedly (exit code: -11), shutting down executor.", "ranks crashed", false},
		{"NotImplementedError: Pipeline parallelism is not supported for this model. Supported models", "`pipeline_parallel` to 1", true},
		{"KeyError: 'invalid tool call parser: hermez (chose from { hermes })'", "--tool-call-parser", true},
		{"ValueError: max_num_seqs (1024) exceeds available Mamba cache blocks (345). Each decode sequence", "--max-num-seqs 345 or less", true},
		{"RuntimeError: ('Quantization scheme is not supported for the current GPU. ', 'Min capability: 89. ')", "too old for the model's quantization", true},
		{"ValueError: No valid attention backend found for cuda with head_size=72. Reasons: {}.", "--kv-cache-dtype", true},
		{"RuntimeError: Failed to find C compiler. Please specify via CC environment variable.", "install a C compiler", true},
		{"torch._inductor.exc.InductorError: InvalidCxxCompiler: No working C++ compiler found in torch._inductor.config.cpp.cxx: (None, 'g++')", "apt install g++", true},
		{"/tmp/tmpq/cuda_utils.c:7:10: fatal error: Python.h: No such file or directory", "python3-dev", true},
		{"RuntimeError: Could not find nvcc and default cuda_home='/usr/local/cuda' doesn't exist", "CUDA_HOME", true},
		{"torch.AcceleratorError: CUDA error: uncorrectable ECC error encountered", "uncorrectable ECC error", false},
		{"KeyError: 'layers.0'", "exited with status 1", false},
	} {
		got := Diagnose([]byte(loggedError+c.line+"\n"+genericLastLine), fleet.Exit{Code: 1})
		requireDiagnosis(t, got, fleet.Diagnosis{Reason: c.mend, Line: c.line, Permanent: c.permanent})
	}
}

func TestTheHubsOwnErrorWinsOverTheHTTPErrorBeforeIt(t *testing.T) {
	const status = "httpx2.HTTPStatusError: Client error '401 Unauthorized' for url 'https://hub.example/x'\n"
	for line, mend := range map[string]string{
		"huggingface_hub.errors.GatedRepoError: 401 Client Error.":          "accept its terms",
		"huggingface_hub.errors.RepositoryNotFoundError: 401 Client Error.": "no such model",
		"huggingface_hub.errors.HfHubHTTPError: 403 Forbidden: no rights":   "valid HF_TOKEN",
	} {
		requireDiagnosis(t, Diagnose([]byte(status+line), fleet.Exit{Code: 1}), fleet.Diagnosis{Reason: mend, Line: line, Permanent: true})
	}
}

func TestHarmlessLinesDecideNothing(t *testing.T) {
	log := `ImportError: a plugin that the engine does without
INFO 12-25 10:00:00 [core.py:1] Initializing a V1 LLM engine (v0.33.0) with config: trust_remote_code=True
WARNING 12-25 10:00:00 [import_utils.py:1] ModuleNotFoundError: No module named 'deep_ep'
INFO 12-25 10:00:00 [shm_broadcast.py:1] No available shared memory broadcast block found in 60 seconds.
` + loggedError + `    raise RuntimeError(f"NCCL error: {error_str}")
[rank0]:     "CUDA out of memory occurred when warming up sampler with "
[rank0]: KeyError: 'x'
goodbye
`
	requireDiagnosis(t, Diagnose([]byte(log), fleet.Exit{Code: 3}), fleet.Diagnosis{Reason: "status 3", Line: "KeyError: 'x'"})
}

func TestACrashAfterServingIsNeitherPermanentNorBlamedOnOldNoise(t *testing.T) {
	const (
		answered = `INFO:     127.0.0.1:1 - "POST /v1/completions HTTP/1.1" 200 OK` + "\n"
		fatal    = loggedError + "EngineCore encountered a fatal error.\n"
		dead     = "vllm.v1.engine.exceptions.EngineDeadError: See stack trace (above) for the root cause.\n"
	)
	noise := loggedError + "RuntimeError: NCCL error: long ago\n" + answered + loggedError + "Value error, a client's mistake\n"
	for log, want := range map[string]fleet.Diagnosis{
		captured(t, "log-start-ok"): {Reason: "status 0 although nobody asked it to", Line: "127.0.0.1"},
		noise:                       {Reason: "status 0"},
		noise + fatal + "IndexError: new\n" + dead:                                        {Reason: "engine core died", Line: "IndexError: new"},
		noise + fatal + "torch.OutOfMemoryError: CUDA out of memory.\n" + answered + dead: {Reason: "under load", Line: "torch.OutOfMemoryError"},
	} {
		requireDiagnosis(t, Diagnose([]byte(log), fleet.Exit{}), want)
	}
}

func TestOutOfMemoryKillNeedsBothTheKillAndTheKernelsCount(t *testing.T) {
	coreKilled := strings.Replace(genericLastLine, ": 1}", ": -9}", 1)
	const rankKilled = loggedError + "Worker proc VllmWorker-0 died unexpectedly (exit code: -9), shutting down executor.\n"
	for _, c := range []struct {
		log  string
		exit fleet.Exit
		want fleet.Diagnosis
	}{
		{"loading\n", fleet.Exit{Signal: 9, OOMKills: 1}, fleet.Diagnosis{Reason: "ran out of memory", Line: "loading", Permanent: true}},
		{coreKilled, fleet.Exit{Code: 1, OOMKills: 1}, fleet.Diagnosis{Reason: "ran out of memory", Line: "RuntimeError", Permanent: true}},
		{rankKilled, fleet.Exit{OOMKills: 2}, fleet.Diagnosis{Reason: "ran out of memory", Line: "Worker proc", Permanent: true}},
		{"", fleet.Exit{Signal: 9}, fleet.Diagnosis{Reason: "SIGKILL, perhaps by the kernel's out-of-memory killer"}},
		{coreKilled, fleet.Exit{Code: 1}, fleet.Diagnosis{Reason: "processes was killed with SIGKILL, perhaps"}},
		{"", fleet.Exit{Signal: 11, OOMKills: 1}, fleet.Diagnosis{Reason: "SIGSEGV, and the kernel has killed some process"}},
	} {
		requireDiagnosis(t, Diagnose([]byte(c.log), c.exit), c.want)
	}
}

func FuzzDiagnose(f *testing.F) {
	f.Add(loggedError+"vllm: error: unrecognized arguments: --x\x07\xff\r\n", 0, 0)
	f.Add("OSError: "+strings.Repeat("é", maxLogLine), 64, 1)
	f.Fuzz(func(t *testing.T, log string, signal, oomKills int) {
		d := Diagnose([]byte(log), fleet.Exit{Signal: signal, OOMKills: oomKills})
		if d.Reason == "" || strings.Contains(d.Reason, "$") {
			t.Errorf("reason %q", d.Reason)
		}
		requireQuotable(t, d.Line)
	})
}

// BenchmarkDiagnose is the worst case: a full tail of errors, none of them known.
func BenchmarkDiagnose(b *testing.B) {
	const line = loggedError + "KeyError: 'model.layers.0.self_attn.qkv_proj.weight_scale'\n"
	log := []byte(strings.Repeat(line, 1<<20/len(line)))
	for b.Loop() {
		Diagnose(log, fleet.Exit{Code: 1})
	}
}

// A log's tail need not show that its engine has served, and a dying one dumps its configuration as an error.
func TestTheSettingsThatAnEngineDumpsAreNoCause(t *testing.T) {
	log := loggedError + "Dumping input data for V1 LLM engine (v0.33.0) with config: model='m', trust_remote_code=True, dtype=torch.bfloat16\n" +
		loggedError + "RuntimeError: NCCL error: unhandled cuda error\n"
	requireDiagnosis(t, Diagnose([]byte(log), fleet.Exit{Code: 1}), fleet.Diagnosis{Reason: "NCCL_DEBUG", Line: "RuntimeError: NCCL"})
}

func TestDynamosWayOfLoggingIsUnderstood(t *testing.T) {
	line := func(level, text string) string {
		return "\x1b[2m2026-01-01T09:51:50.757769Z\x1b[0m \x1b[32m" + level + "\x1b[0m \x1b[2mmodel.__post_init__\x1b[0m\x1b[2m:\x1b[0m " + text + "\n"
	}
	log := line(" INFO", "Resolved architecture: Gemma") + line("WARNING", "HTTPSConnectionPool(host='hub'): retrying") + line("ERROR", "KeyError: 'layers.0'")
	requireDiagnosis(t, Diagnose([]byte(log), fleet.Exit{Code: 1}), fleet.Diagnosis{Reason: "exited with status 1", Line: "KeyError"})
	var s Startup
	if _, _ = s.Write([]byte(log)); s.Phase() != "reading the configuration" {
		t.Errorf("the phase is %q", s.Phase())
	}
}
