package config

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

// readArgs takes from the operator's flags what launcherd has to know, and squares them with the model's keys.
func (m *model) readArgs() {
	args := m.table.at("args")
	reading, errs := vllm.ReadFlags(m.withoutCommand(args), m.Dir)
	for _, err := range errs {
		if reserved, ok := errors.AsType[vllm.ReservedFlagError](err); ok {
			args.errorf("%s: %v: %s", args.name(), err, reservedFlagMend(reserved.Flag, args.file == ""))
		} else {
			args.errorf("%s: %v", args.name(), err)
		}
	}
	m.Args, m.Flags = reading.Args, reading.Flags

	m.addAliases(args, reading.ServedNames)
	for _, name := range m.Flags.LoRAs {
		m.answerTo(name, adapterRole, args)
	}
	if reading.HubToken.Text != "" {
		m.Env = m.Env.With(fleet.Env{"HF_TOKEN": reading.HubToken})
	}
	if reading.NoStats {
		args.warnf("%s: --disable-log-stats turns off the engine's queue metrics, so admission loses its signal and cannot see overload: remove it", args.name())
	}
	m.settleParallel(reading)
	m.settleMemory()
	m.settleSpeculation()
}

// withoutCommand returns the flags of a whole pasted `vllm serve MODEL FLAGS...`.
func (m *model) withoutCommand(args value) []string {
	words := m.Args
	for len(words) > 0 && assignment.MatchString(words[0]) {
		name, _, _ := strings.Cut(words[0], "=")
		args.errorf("%s sets the variable %s, and no shell runs it: %s", args.name(), name, cmp.Or(reservedEnv[name], "move it to env"))
		words = words[1:]
	}
	if len(words) < 2 || filepath.Base(words[0]) != "vllm" || words[1] != "serve" {
		return words
	}
	if words = words[2:]; len(words) == 0 || strings.HasPrefix(words[0], "-") {
		return words
	}
	if pasted, _ := locateModel(words[0], m.Dir); pasted != m.Source && m.Source != "" {
		args.errorf("%s serves %q, but the model is %q: make them the same, or begin with the first flag", args.name(), words[0], m.Source)
	}
	return words[1:]
}

func reservedFlagMend(flag string, commandLine bool) string {
	listen, model, devices, file := "listen in [gateway]", "the model key", "the devices key", ""
	if commandLine {
		listen, model, devices = "--listen, before the --", "launcherctl's first argument", "CUDA_VISIBLE_DEVICES"
		file = ", in a file that you name with --config"
	}
	switch {
	case flag == "--host" || flag == "--port" || flag == "--uds":
		return "remove it, and say where clients connect with " + listen
	case flag == "--model":
		return "remove it, and name the model with " + model
	case flag == "--device-ids":
		return "remove it, and choose GPUs with " + devices
	case flag == "--api-key":
		return "remove it, and give clients a key with `launcherctl key add` or [keys.NAME]" + file
	case flag == "--ssl-certfile" || flag == "--ssl-keyfile":
		return "remove it, and set tls_cert and tls_key in [gateway]" + file
	case strings.HasPrefix(flag, "--ssl-"):
		return "remove it: the gateway serves TLS with tls_cert and tls_key in [gateway]" + file + ", and anything more needs a proxy in front of it"
	case flag == "--nnodes" || flag == "--node-rank":
		return "remove it, and spread a model over nodes with `launcherctl run --nnodes`"
	case flag == "--data-parallel-multi-port-external-lb":
		return "remove it, and set replicas for engines that the gateway balances"
	case flag == "--root-path":
		return "remove it, and do that in a proxy in front of the gateway"
	}
	return "remove it, since the gateway speaks to every worker over HTTP"
}

func (m *model) settleParallel(reading vllm.FlagReading) {
	keys := m.Parallel
	m.Parallel = fleet.Parallel{
		Tensor:   m.agree("tensor_parallel", keys.Tensor, "--tensor-parallel-size", reading.Flags.TensorParallel),
		Pipeline: m.agree("pipeline_parallel", keys.Pipeline, "--pipeline-parallel-size", reading.Pipeline),
		Data:     m.agree("data_parallel", keys.Data, "--data-parallel-size", reading.Data),
		Context:  max(1, reading.Context),
	}
	if reading.LocalData > m.Parallel.Data {
		args := m.table.at("args")
		args.errorf("%s: --data-parallel-size-local %d is more than the data-parallel size, %d: lower it", args.name(), reading.LocalData, m.Parallel.Data)
	}
	m.Parallel.Data = cmp.Or(reading.LocalData, m.Parallel.Data)

	// The tensor size may be left to placement, so its flag is added only with the devices.
	if keys.Pipeline > 1 && reading.Pipeline == 0 {
		m.Args = slices.Concat(m.Args, []string{"--pipeline-parallel-size", strconv.Itoa(keys.Pipeline)})
	}
	if keys.Data > 1 && reading.Data == 0 {
		m.Args = slices.Concat(m.Args, []string{"--data-parallel-size", strconv.Itoa(keys.Data)})
	}
}

// agree returns a size that a key, a flag, both or neither may give. Zero is not given.
func (m *model) agree(key string, byKey int, flag string, byFlag int) int {
	if v := m.table.at(key); byKey != 0 && byFlag != 0 && byKey != byFlag {
		v.errorf("%s is %s, but vLLM's flags have %s %d: keep one of the two", v.name(), v.trimmed(), flag, byFlag)
	}
	return cmp.Or(byFlag, byKey, 1)
}

func (m *model) settleMemory() {
	switch v := m.table.at("memory"); {
	case v.given() && m.Flags.MemoryUtilization > 0:
		v.errorf("%s and --gpu-memory-utilization both set the model's share of a GPU: keep one of the two", v.name())
	case m.Memory.Bytes > 0 && m.Flags.KVCacheBytes >= m.Memory.Bytes:
		v.errorf("%s leaves no room for the weights beside --kv-cache-memory-bytes: raise it, or remove that flag", v.name())
	}
}

func (m *model) settleSpeculation() {
	if m.Speculative == "" {
		return
	}
	if v := m.table.at("speculative"); m.Flags.Speculates {
		v.errorf("%s is set, and so is --speculative-config or a --spec- flag: keep one of the two", v.name())
	}
	m.Flags.Speculates = true
}
