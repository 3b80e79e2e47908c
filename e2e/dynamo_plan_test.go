package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/expect"
	"launcherd/internal/nvmlprobe/nvmltest"
)

func TestEachRoleOfADynamoDeploymentIsPlannedWithItsOwnGPUsAndPorts(t *testing.T) {
	t.Parallel()
	n := newNode(t, `
		[runtimes.dynamo]
		kind = "dynamo"
		command = "/opt/dynamo/bin/python"
		[models.m]
		model = "org/m"
		runtime = "dynamo"
		replicas = "fill"
		args = "-tp 1"
		speculative = { method = "ngram" }
		prefill = { tensor_parallel = 2, args = "--max-num-seqs 4" }`)
	n.fakeGPUs(nvmltest.Node{GPUs: 4, Bridges: [][2]int{{1, 3}}})
	devices, commands, ports := map[string]string{}, map[string]string{}, []string{}
	for _, w := range gjson.Get(n.ctl("plan", "--json"), "workers").Array() {
		id, argv := w.Get("id").Str, decode[[]string](t, w.Get("argv").Raw)
		devices[id], commands[id] = w.Get("env.CUDA_VISIBLE_DEVICES").Str, strings.Join(argv, " ")
		expect.Equal(t, "the model", w.Get("model").Str, "m")
		expect.Equal(t, "discovery", w.Get("env.DYN_DISCOVERY_BACKEND").Str, "file")
		ports = append(ports, flagValue(argv, "--http-port"), w.Get("env.DYN_SYSTEM_PORT").Str, w.Get("env.VLLM_NIXL_SIDE_CHANNEL_PORT").Str)
	}
	expect.Equal(t, "devices", devices, map[string]string{"m/0": "0", "m/1": "2", "m:prefill/0": "1,3", "m:frontend/0": ""})
	expect.Contains(t, commands["m/1"], "python -m dynamo.vllm --model org/m --served-model-name m ", "-mode decode", "NixlConnector", "kv_consumer", `--speculative-config {"method":"ngram"}`)
	expect.Contains(t, commands["m:prefill/0"], "-mode prefill", "kv_producer", "-tp 1 --tensor-parallel-size 2 --max-num-seqs 4")
	expect.Contains(t, commands["m:frontend/0"], "python -m dynamo.frontend --http-host 127.0.0.1 ", "--router-mode kv")
	expect.Equal(t, "ports", len(slices.DeleteFunc(ports, func(port string) bool { return port == "" })), 7)
}
