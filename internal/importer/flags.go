package importer

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

const (
	oneAddress = "every model is served on one address, which is listen in [gateway]. The default, 127.0.0.1:8000, lets in no other host"
	gatewayTLS = "the gateway serves HTTPS, with tls_cert and tls_key in [gateway]"
	ownKeys    = "the gateway checks keys, and asks for none until `launcherctl key add NAME` has made one"
)

// replaced says what takes the place of each flag that is left out.
var replaced = map[string]string{
	"--host": oneAddress, "--port": oneAddress, "--uds": oneAddress,

	"--ssl-certfile": gatewayTLS, "--ssl-keyfile": gatewayTLS, "--ssl-ca-certs": gatewayTLS,
	"--ssl-cert-reqs": gatewayTLS, "--ssl-ciphers": gatewayTLS, "--enable-ssl-refresh": gatewayTLS,

	"--allowed-origins":        "browsers are let in by cors_origins in [gateway]",
	"--root-path":              "that is for a proxy in front of the gateway",
	"--grpc":                   "the gateway speaks HTTP",
	"--grpc-port":              "the gateway speaks HTTP",
	"--data-parallel-rpc-port": "launcherd gives each worker a free one",
	"--disable-log-stats":      "it would turn off the metrics by which launcherd sees overload",
}

// sizeKeys gives the key that takes a flag's place.
var sizeKeys = map[string]string{
	"--tensor-parallel-size": "tensor_parallel", "--pipeline-parallel-size": "pipeline_parallel", "--data-parallel-size": "data_parallel",
}

func (d *draft) settleFlags() {
	positional := d.source
	for _, f := range d.withFile(d.flags) {
		if !d.own(f) {
			d.m.Args = append(d.m.Args, d.keep(f))
		}
	}
	d.source = cmp.Or(positional, d.source)
}

// withFile puts the flags of a --config file before the others, as vLLM does, unless the file can stay as it is.
func (d *draft) withFile(flags []vllm.Flag) []vllm.Flag {
	i := slices.IndexFunc(flags, func(f vllm.Flag) bool { return f.Name == "--config" })
	if i < 0 || hasHole(d.one(flags[i])) {
		return flags
	}
	file := d.locate(d.one(flags[i]), isPath)
	inFile, err := vllm.FlagsInYAML([]byte(d.need(file, "the --config file")))
	if err != nil {
		d.fail("%s: %w", file, err)
	}
	trial := &draft{reader: newReader(d.Request), launch: &launch{scope: d.child()}, m: Model{Counts: map[string]int{}, Env: fleet.Env{}}}
	if !slices.ContainsFunc(inFile, func(f vllm.Flag) bool { return trial.own(f) || !slices.Equal(trial.keep(f), f.Words) }) {
		return flags
	}
	d.note("--config "+file, "its settings are copied, since some had to change: later changes to it do not count")
	return slices.Concat(inFile, flags[:i], flags[i+1:])
}

// own takes a flag whose work is launcherd's, and reports whether it is one.
func (d *draft) own(f vllm.Flag) bool {
	written := strings.Join(f.Words, " ")
	switch f.Name {
	case "--model":
		d.source = d.one(f)
	case "--served-model-name":
		d.m.Aliases = slices.DeleteFunc(d.filled(f), func(name string) bool { return name == d.Name })
		if len(d.m.Aliases) > 0 {
			d.note(written, "is now aliases = %s", array(d.m.Aliases))
		} else {
			d.note(written, "left out: that is the model's name")
		}
	case "--device-ids":
		d.deviceIDs = strings.Join(f.Values, ",")
	case "--api-key":
		d.dropKeys(f)
	case "--hf-token":
		if len(f.Values) > 0 {
			d.vars["HF_TOKEN"] = variable{text: d.one(f), exported: true}
		}
		return len(f.Values) > 0 // alone, it asks for the saved one
	case "--nnodes", "--node-rank", "--headless":
		if written = strings.Join(append([]string{f.Name}, f.Values...), " "); written != "--nnodes 1" && written != "--node-rank 0" {
			d.fail("%s makes it one part of a model on several nodes, and a daemon manages one: use `launcherctl run --nnodes`", written)
		}
		d.note(written, "left out: the model is on one node")
	default:
		return d.size(f, written) || d.drop(f)
	}
	return true
}

func (d *draft) size(f vllm.Flag, written string) bool {
	key := sizeKeys[f.Name]
	if key == "" {
		return false
	}
	d.filled(f)
	n, err := strconv.Atoi(d.one(f))
	if err != nil {
		d.fail("%s must be a whole number, not %q", f.Name, d.one(f))
	}
	d.m.Counts[key] = n
	d.note(written, "is now %s = %d", key, n)
	return true
}

func (d *draft) drop(f vllm.Flag) bool {
	instead := replaced[f.Name]
	if instead == "" {
		return false
	}
	if len(f.Values) > 0 {
		d.one(f) // or a stray word would go with it
	}
	d.note(strings.Join(f.Words, " "), "left out: %s", instead)
	return true
}

func (d *draft) dropKeys(f vllm.Flag) {
	d.secrets, d.apiKeys = append(d.secrets, f.Values...), append(d.apiKeys, f.Values...)
	if i := slices.IndexFunc(f.Values, hasHole); i > 0 { // which may well stand for more flags
		d.fail("a word after --api-key %s: write its value, or take it out", unfilled(f.Values[i]))
	}
	d.note("--api-key", "left out: %s", ownKeys)
}

// one returns the value of a flag that takes one.
func (d *draft) one(f vllm.Flag) string {
	switch {
	case len(f.Values) == 0:
		d.fail("%s needs a value after it", f.Name)
		return ""
	case len(f.Values) > 1 && hasHole(f.Values[1]):
		d.fail("the word after %s's value %s: write its value, or take it out", f.Name, unfilled(f.Values[1]))
	case len(f.Values) > 1:
		d.fail("%s takes one value and is followed by %d: put the model straight after `vllm serve`, and quote a value with spaces", f.Name, len(f.Values))
	}
	return f.Values[0]
}

// filled returns the values of a flag that can have no hole.
func (d *draft) filled(f vllm.Flag) []string {
	if i := slices.IndexFunc(f.Words, hasHole); i >= 0 {
		d.fail("%s %s: write its value", f.Name, unfilled(f.Words[i]))
	}
	return slices.Clone(f.Values)
}

var strippedJSON = regexp.MustCompile(`^\{\s*[A-Za-z_][\w-]*\s*:`)

// keep returns the words of a flag that goes on to vLLM, as they were written unless a path has changed.
func (d *draft) keep(f vllm.Flag) []string {
	values := d.filled(f)
	for i, value := range values {
		if strippedJSON.MatchString(value) {
			d.fail(`the JSON after %s has lost its quotes: put all of it in single quotes, as in '{"key": 1}'`, f.Name)
		}
		values[i] = d.locateIn(f, value)
	}
	if slices.Equal(values, f.Values) {
		return f.Words
	}
	name, _, _ := strings.Cut(f.Words[0], "=")
	return slices.Concat([]string{name}, values)
}
