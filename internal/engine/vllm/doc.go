// Package vllm is what launcherd knows about vLLM: how its flags are spelled,
// how a worker's command is put together, and what its logs and metrics mean.
package vllm
