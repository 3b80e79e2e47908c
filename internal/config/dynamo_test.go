package config

import (
	"testing"

	"launcherd/internal/fleet"
)

const dynamoRuntime = "[runtimes.default]\nkind = 'Dynamo'\ncommand = '/bin/sh'\n"

func TestEtcdIsReadHoweverItIsWritten(t *testing.T) {
	for _, text := range []string{`["http://a:2379", "https://[fd00::1]:1/"]`, `"a, HTTPS://[fd00::1]:1"`} {
		c, _ := load(t, files{"main.toml": dynamoRuntime + "address = ' 10.0.0.2'\netcd = " + text + "\n" + gemma})
		equal(t, c.Models[0].Dynamo, &fleet.Dynamo{Etcd: []string{"http://a:2379", "https://[fd00::1]:1"}, Address: "10.0.0.2", KVEvents: true})
	}
}

func TestPrefillWorkersStartFromTheModelsSettings(t *testing.T) {
	c, _ := load(t, files{"main.toml": dynamoRuntime + gemma + "args = '-tp 2 --max-num-seqs 64'\nprefill.args = '--max-num-seqs 4'"})
	equal(t, c.Models[0].Flags.MaxNumSeqs, 64)
	equal(t, c.Models[0].Dynamo.Prefill, &fleet.Prefill{
		Replicas: 1, Tensor: 2, Args: []string{"--max-num-seqs", "4"}, Flags: fleet.Flags{TensorParallel: 2, MaxNumSeqs: 4},
	})
}

func TestWhatCannotWorkOnDynamoIsRefused(t *testing.T) {
	eachRefused(t, "[runtimes.default]\n", map[string]string{
		"kind = 'dynamo'": "launcherd does not install it",
		"kind = 'dynamo'\ncommand = 'python -m dynamo.vllm'": "launcherd adds the module",
		"command = '/opt/dynamo/bin/python3.12'":             `is a Python … kind = "dynamo"`,
		"command = 'uv run python -m dynamo.vllm'":           `is a Python … kind = "dynamo"`,
		"etcd = 'a'": `only for a Dynamo runtime … add kind = "dynamo"`,
	})
	eachRefused(t, gemma, map[string]string{"prefill.replicas = 2": "only for a Dynamo runtime", "routing.kv_events = false": "only for a Dynamo runtime"})
	eachRefused(t, dynamoRuntime, map[string]string{
		"transport = 'unix'":              "only for vLLM",
		"etcd = []":                       "is empty",
		"etcd = 'unix:///run/etcd'":       "must be a list of URLs",
		"etcd = 'root:hunter2@a'":         "holds a login",
		"address = '10.0.0.2'":            "without etcd there are none",
		"etcd = 'a'\naddress = '0.0.0.0'": "the IP address",

		"env.ETCD_ENDPOINTS = 'a'\n" + gemma:        "use the runtime's etcd key",
		gemma + "env.DYN_SYSTEM_PORT = 1":           "each worker has its own",
		gemma + "args = '--tool_call_parser=x'":     "--dyn-tool-call-parser",
		gemma + "frontend_args = '--router-mode x'": "use routing.policy",
		gemma + "most_model_len = 512":              "use a vLLM runtime",
		gemma + "routing.kv_events = 'sometimes'":   "true or false",
		gemma + "prefill.args = '-tp 2'":            "only in prefill.tensor_parallel",
		gemma + "prefill.args = '--hf-token x'":     "move them",
		"[models.'a,b']\nmodel = 'a'":               "without a comma",
	})
}
