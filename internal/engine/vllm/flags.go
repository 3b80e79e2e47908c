package vllm

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"launcherd/internal/fleet"
)

// A FlagReading is what an operator's flags for `vllm serve` say.
// A zero field means that its flag is absent.
type FlagReading struct {
	Args  []string // the words to pass on: all but the served names and the hub token
	Flags fleet.Flags

	Pipeline, Data, LocalData, Context int // the parallel sizes beside Flags.TensorParallel

	ServedNames []string
	HubToken    fleet.Value
	NoStats     bool // the engine will publish no queue metrics
}

// A ReservedFlagError reports a flag that would take from launcherd its hold
// on a worker's address, devices or model.
type ReservedFlagError struct {
	Flag string // in its long spelling
}

func (e ReservedFlagError) Error() string { return e.Flag + " cannot be given to a worker" }

// ReadFlags reads the words that follow `vllm serve MODEL` as vLLM will, and
// returns everything that is wrong with them. A --config file is looked for in
// dir. No error holds the value of a flag that may be secret.
func ReadFlags(words []string, dir string) (FlagReading, []error) {
	var r FlagReading
	written, errs := scanFlags(words)

	// vLLM puts the file's flags first wherever --config stands, so the command line wins.
	if file, err := flagFileName(written); err != nil {
		errs = append(errs, err)
	} else if file != "" {
		for _, err := range r.readFile(file, dir) {
			errs = append(errs, fmt.Errorf("--config %s: %w", file, err))
		}
	}
	for _, f := range written {
		if err := r.read(f); err != nil {
			errs = append(errs, err)
		}
		r.Args = append(r.Args, f.passedOn()...)
	}
	return r, errs
}

func (r *FlagReading) read(f Flag) error {
	read, known := flagReaders[f.Name]
	if !known {
		return nil
	}
	return read(r, f)
}

// passedOn returns the words that the engine gets for a flag.
func (f Flag) passedOn() []string {
	switch {
	case f.Name == "--served-model-name", f.Name == "--hf-token" && len(f.Values) > 0:
		return nil
	case f.Name == "--config":
		// vLLM accepts --config=FILE, and then does not read the file.
		return slices.Concat([]string{f.Name}, f.Values)
	}
	return f.Words
}

// flagReaders holds the only flags that launcherd knows. The rest pass unread.
var flagReaders = map[string]func(*FlagReading, Flag) error{
	"--tensor-parallel-size":          func(r *FlagReading, f Flag) error { return f.size(&r.Flags.TensorParallel) },
	"--pipeline-parallel-size":        func(r *FlagReading, f Flag) error { return f.size(&r.Pipeline) },
	"--data-parallel-size":            func(r *FlagReading, f Flag) error { return f.size(&r.Data) },
	"--data-parallel-size-local":      func(r *FlagReading, f Flag) error { return f.size(&r.LocalData) },
	"--prefill-context-parallel-size": func(r *FlagReading, f Flag) error { return f.size(&r.Context) },

	"--max-num-seqs":           func(r *FlagReading, f Flag) error { return f.count(&r.Flags.MaxNumSeqs) },
	"--max-num-active-seqs":    func(r *FlagReading, f Flag) error { return f.count(&r.Flags.MaxActiveSeqs) },
	"--max-model-len":          func(r *FlagReading, f Flag) error { return f.contextLength(&r.Flags) },
	"--gpu-memory-utilization": func(r *FlagReading, f Flag) error { return f.fraction(&r.Flags.MemoryUtilization) },
	"--kv-cache-memory-bytes":  func(r *FlagReading, f Flag) error { return f.bytes(&r.Flags.KVCacheBytes) },
	"--cpu-offload-gb":         func(r *FlagReading, f Flag) error { return f.gibibytes(&r.Flags.CPUOffloadBytes) },
	"--dtype":                  func(r *FlagReading, f Flag) error { return f.text(&r.Flags.Dtype) },
	"--kv-cache-dtype":         func(r *FlagReading, f Flag) error { return f.text(&r.Flags.KVCacheDtype) },
	"--quantization":           func(r *FlagReading, f Flag) error { return f.text(&r.Flags.Quantization) },
	"--revision":               func(r *FlagReading, f Flag) error { return f.text(&r.Flags.Revision) },
	"--download-dir":           func(r *FlagReading, f Flag) error { return f.text(&r.Flags.DownloadDir) },
	"--lora-modules":           func(r *FlagReading, f Flag) error { return f.adapters(&r.Flags.LoRAs) },

	"--speculative-config": (*FlagReading).readSpeculation,
	"--spec-method":        (*FlagReading).readSpeculation,
	"--spec-model":         (*FlagReading).readSpeculation,
	"--spec-tokens":        (*FlagReading).readSpeculation,

	"--disable-access-log-for-endpoints": (*FlagReading).readAccessLog,
	"--disable-uvicorn-access-log":       (*FlagReading).readAccessLog,
	"--enable-uvicorn-access-log":        (*FlagReading).readAccessLog,
	"--no-disable-uvicorn-access-log":    (*FlagReading).readAccessLog,

	"--disable-log-stats": func(r *FlagReading, _ Flag) error { r.NoStats = true; return nil },
	"--served-model-name": (*FlagReading).readServedNames,
	"--hf-overrides":      (*FlagReading).readOverride,
	"--hf-token":          (*FlagReading).readHubToken,
	"--config":            passFlag, // read before the others

	// ReadLoading reads these.
	"--tokenizer":          passFlag,
	"--tokenizer-revision": passFlag,
	"--hf-config-path":     (*FlagReading).readOverride,
	"--load-format":        passFlag,
	"--ignore-patterns":    passFlag,

	"--data-parallel-multi-port-external-lb": refuseFlag,

	"--api-key":       refuseFlag,
	"--device-ids":    refuseFlag,
	"--grpc":          refuseFlag,
	"--grpc-port":     refuseFlag,
	"--headless":      refuseFlag,
	"--host":          refuseFlag,
	"--model":         refuseFlag,
	"--nnodes":        refuseFlag,
	"--node-rank":     refuseFlag,
	"--port":          refuseFlag,
	"--root-path":     refuseFlag,
	"--ssl-ca-certs":  refuseFlag,
	"--ssl-cert-reqs": refuseFlag,
	"--ssl-certfile":  refuseFlag,
	"--ssl-ciphers":   refuseFlag,
	"--ssl-keyfile":   refuseFlag,
	"--uds":           refuseFlag,
}

// flagAliases gives the long spelling of the known flags that have another.
var flagAliases = map[string]string{
	"-tp":  "--tensor-parallel-size",
	"-pp":  "--pipeline-parallel-size",
	"-dp":  "--data-parallel-size",
	"-dpl": "--data-parallel-size-local",
	"-dpm": "--data-parallel-multi-port-external-lb",
	"-pcp": "--prefill-context-parallel-size",
	"-n":   "--nnodes",
	"-r":   "--node-rank",
	"-q":   "--quantization",
	"-sc":  "--speculative-config",

	"--device-memory-utilization": "--gpu-memory-utilization",
}

func passFlag(*FlagReading, Flag) error { return nil }

func refuseFlag(_ *FlagReading, f Flag) error { return ReservedFlagError{f.Name} }

func (r *FlagReading) readOverride(Flag) error {
	r.Flags.OverridesConfig = true
	return nil
}

func (r *FlagReading) readAccessLog(Flag) error {
	r.Flags.SetsAccessLog = true
	return nil
}

func (r *FlagReading) readSpeculation(f Flag) error {
	var value string
	err := f.text(&value)
	r.Flags.Speculates = r.Flags.Speculates || value != ""
	return err
}

func (r *FlagReading) readServedNames(f Flag) error {
	if len(f.Values) == 0 {
		return errors.New("--served-model-name needs a name after it")
	}
	r.ServedNames = f.Values
	return nil
}

func (r *FlagReading) readHubToken(f Flag) error {
	if len(f.Values) == 0 { // alone, it asks for the token that `hf auth login` saved
		return nil
	}
	r.HubToken.Secret = true
	if err := f.text(&r.HubToken.Text); err != nil {
		return err
	}
	if strings.HasPrefix(r.HubToken.Text, "$") {
		return errors.New("--hf-token names a variable, and no shell will expand it: remove the flag and set HF_TOKEN")
	}
	return nil
}
