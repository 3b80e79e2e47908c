package config

import "testing"

func TestMostModelLenIsCheckedAgainstTheContextAndTheReplicas(t *testing.T) {
	eachRefused(t, "[models.m]\nmodel = 'org/m'\n", map[string]string{
		"most_model_len = 4096\nargs = '--max_model_len=4K'": "main.toml:3: … most_model_len is 4096, and --max-model-len is 4096",
		"most_model_len = 0": "main.toml:3: … most_model_len … 16",
		"most_model_len = 2048\nreplicas = 2\nlong_replicas = 2": "main.toml:5: … leaves none of the 2 replicas for the short pool",
		"env.VLLM_TPU_MOST_MODEL_LEN = 2048":                     "main.toml:3: … set the model's most_model_len",
		"env.TPU_VISIBLE_CHIPS = 0":                              "main.toml:3: … choose chips with the model's devices key",
	})
}
