package vllm

import (
	"strconv"

	"launcherd/internal/fleet"
)

func rankFlags(r fleet.Rank) (flags []string) {
	if r.Nodes > 0 {
		flags = []string{"--nnodes", strconv.Itoa(r.Nodes), "--node-rank", strconv.Itoa(r.Index), "--master-addr", r.Master, "--master-port", strconv.Itoa(r.Port)}
	}
	if r.Headless() {
		flags = append(flags, "--headless")
	}
	return flags
}

// rankEnv holds what takes the place of the defaults that keep ranks on loopback.
func rankEnv(r fleet.Rank) map[string]string {
	return map[string]string{"VLLM_HOST_IP": r.Host, "GLOO_SOCKET_IFNAME": r.Interface}
}
