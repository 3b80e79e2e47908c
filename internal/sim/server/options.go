package server

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"launcherd/internal/sim"
)

// options holds what the simulator takes from vLLM's command line.
type options struct {
	flags       flags
	model       string
	names       []string // served names; replies carry the first
	adapters    []adapter
	uds, host   string
	port        int
	maxModelLen int
	maxQueued   int // running plus waiting; 0 for no limit
	pooling     bool
	profile     sim.Profile
}

type adapter struct{ Name, Path string }

// flags maps each long name, with any dotted key, to the words that follow it.
type flags map[string][]string

func (f flags) text(name string) string { return strings.Join(f[name], " ") }

const (
	defaultModelLen = 131072
	draftAcceptance = 0.8
	maxDraft        = 64
)

var shortFlags = map[string]string{
	"-ac": "--attention-config", "-cc": "--compilation-config", "-dc": "--diffusion-config", "-sc": "--speculative-config",
	"-tp": "--tensor-parallel-size", "-pp": "--pipeline-parallel-size", "-ep": "--enable-expert-parallel",
	"-dcp": "--decode-context-parallel-size", "-pcp": "--prefill-context-parallel-size",
	"-dp": "--data-parallel-size", "-dpa": "--data-parallel-address", "-dpb": "--data-parallel-backend",
	"-dpe": "--data-parallel-external-lb", "-dph": "--data-parallel-hybrid-lb", "-dpl": "--data-parallel-size-local",
	"-dpm": "--data-parallel-multi-port-external-lb", "-dpn": "--data-parallel-rank",
	"-dpp": "--data-parallel-rpc-port", "-dpr": "--data-parallel-start-rank",
	"-asc": "--api-server-count", "-n": "--nnodes", "-r": "--node-rank", "-q": "--quantization",
}

func usageError(format string, args ...any) error {
	return exit{2, "usage: vllm serve [model_tag] [options]\nvllm: error: " + fmt.Sprintf(format, args...) + "\n"}
}

func parseOptions(args []string, p sim.Profile) (*options, error) {
	if len(args) == 0 || args[0] != "serve" {
		return nil, usageError("enginesim has only the command 'serve' and the option --version")
	}
	f, err := parseFlags(args[1:])
	if err != nil {
		return nil, err
	}
	o := &options{
		flags: f, model: f.text("--model"), names: f["--served-model-name"],
		uds: f.text("--uds"), host: cmp.Or(f.text("--host"), "0.0.0.0"), port: 8000,
		maxModelLen: defaultModelLen, pooling: f.text("--runner") == "pooling", profile: p,
	}
	if len(f["--model"]) != 1 {
		return nil, usageError("give one model, straight after 'serve'")
	}
	if len(o.names) == 0 {
		o.names = []string{o.model}
	}
	var activeSeqs int
	for name, n := range map[string]*int{
		"--port": &o.port, "--max-model-len": &o.maxModelLen, "--max-num-queued-reqs": &o.maxQueued,
		"--max-num-seqs": &o.profile.MaxSeqs, "--max-num-active-seqs": &activeSeqs, "--max-num-batched-tokens": &o.profile.MaxTokens,
	} {
		text := f.text(name)
		if _, given := f[name]; !given || name == "--max-model-len" && (text == "auto" || text == "-1") {
			continue
		}
		if *n = parseCount(text); *n < 1 {
			return nil, usageError("argument %s: invalid int value: '%s'", name, text)
		}
	}
	o.profile.MaxSeqs = cmp.Or(activeSeqs, o.profile.MaxSeqs)
	o.profile.KVTokens = max(o.profile.KVTokens, 2*o.maxModelLen) // any one request fits
	o.profile.Accept = draftAcceptance
	if o.profile.Draft, err = f.draftDepth(); err != nil {
		return nil, err
	}
	o.adapters, err = f.adapters()
	return o, err
}

var flagLike = regexp.MustCompile(`^--?[a-zA-Z]`)

// parseFlags groups words under the flag before them. It does not know how many
// values a flag takes, so the model has to come first.
func parseFlags(args []string) (flags, error) {
	list, _ := captured.ReadFile("captured/flags.txt")
	known := strings.Fields(string(list))
	f, current := flags{}, "--model"
	var unknown []string
	for _, arg := range args {
		if !flagLike.MatchString(arg) {
			f[current] = append(f[current], arg)
			continue
		}
		spelled, value, hasValue := strings.Cut(arg, "=")
		spelled, key, dotted := strings.Cut(spelled, ".")
		if current = longName(spelled, known); current == "" {
			unknown = append(unknown, arg)
		}
		if dotted {
			current += "." + key
		}
		if f[current] = nil; hasValue {
			f[current] = []string{value}
		}
	}
	if unknown != nil {
		return nil, usageError("unrecognized arguments: %s", strings.Join(unknown, " "))
	}
	return f, nil
}

// longName resolves any spelling that vLLM takes, or returns "".
func longName(spelled string, known []string) string {
	name := cmp.Or(shortFlags[spelled], strings.ReplaceAll(spelled, "_", "-"))
	if strings.HasPrefix(name, "-O") {
		return "--optimization-level"
	}
	if slices.Contains(known, name) || slices.Contains(known, strings.Replace(name, "--no-enable-", "--enable-", 1)) ||
		slices.Contains(known, strings.Replace(name, "--no-disable-", "--disable-", 1)) {
		return name
	}
	// Python's argparse takes any prefix that is not ambiguous.
	matches := slices.DeleteFunc(slices.Clone(known), func(k string) bool { return !strings.HasPrefix(k, name) })
	if len(matches) == 1 {
		return matches[0]
	}
	return ""
}

// parseCount reads 2048, 32k (thousands) or 32K (1024s). It returns 0 for
// anything else, and from 2^31 up.
func parseCount(text string) int {
	unit := 1.0
	for suffix, u := range map[string]float64{"k": 1e3, "K": 1 << 10, "m": 1e6, "M": 1 << 20} {
		if strings.HasSuffix(text, suffix) {
			unit = u
		}
	}
	if unit > 1 {
		text = text[:len(text)-1]
	}
	if n, err := strconv.ParseFloat(text, 64); err == nil && n > 0 && n*unit < 1<<31 {
		return int(n * unit)
	}
	return 0
}

func (f flags) draftDepth() (int, error) {
	const name, key = "--speculative-config", "num_speculative_tokens"
	config := cmp.Or(f.text(name), "{}")
	if !json.Valid([]byte(config)) {
		return 0, usageError("argument %s/-sc: Value %s cannot be converted to <function loads>.", name, config)
	}
	text := cmp.Or(f.text(name+"."+key), f.text("--spec-tokens"), gjson.Get(config, key).String())
	depth := parseCount(text)
	if text != "" && (depth < 1 || depth > maxDraft) {
		return 0, usageError("%s must be from 1 to %d, not '%s'", key, maxDraft, text)
	}
	return depth, nil
}

func (f flags) adapters() ([]adapter, error) {
	var adapters []adapter
	for _, item := range f["--lora-modules"] {
		var a adapter
		if strings.Contains(item, "=") && !strings.Contains(item, ",") {
			a.Name, a.Path, _ = strings.Cut(item, "=")
		} else if json.Unmarshal([]byte(item), &a) != nil {
			return nil, usageError("Invalid JSON format for --lora-modules: %s", item)
		}
		adapters = append(adapters, a)
	}
	return adapters, nil
}
