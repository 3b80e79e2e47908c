package dynamo

import (
	"slices"
	"strings"
)

const (
	setByLauncherd = "launcherd sets it: remove it"
	useEtcd        = "remove it, and use the runtime's etcd key"
)

// The flags that would undo launcherd's work on a process, or that are `vllm serve`'s alone, each with its mend.
var (
	workerMends = map[string]string{
		"--endpoint":            setByLauncherd,
		"--namespace":           setByLauncherd,
		"--discovery-backend":   useEtcd,
		"--disaggregation-mode": "remove it, and give the model a prefill table",
		"--kv-events-config":    "remove it, and use routing.kv_events",

		"--tool-call-parser":        "Dynamo calls it --dyn-tool-call-parser",
		"--enable-auto-tool-choice": "remove it: --dyn-tool-call-parser is enough",
		"--chat-template":           "Dynamo calls it --custom-jinja-template",
		"--lora-modules":            "Dynamo's workers take no adapters on their command line: use a vLLM runtime",
	}
	frontendMends = map[string]string{
		"--http-host":         setByLauncherd,
		"--http-port":         setByLauncherd,
		"--namespace":         setByLauncherd,
		"--namespace-prefix":  setByLauncherd,
		"--discovery-backend": useEtcd,
		"--router-mode":       "remove it, and use routing.policy",
		"--tls-cert-path":     "remove it, and set tls_cert and tls_key in [gateway]",
	}
)

// A Fault is a flag that a process cannot be given.
type Fault struct{ Flag, Mend string }

// WorkerFaults returns those in an operator's flags for a worker.
func WorkerFaults(words []string) []Fault { return faults(words, workerMends) }

// FrontendFaults returns those in an operator's flags for a frontend.
func FrontendFaults(words []string) []Fault { return faults(words, frontendMends) }

func faults(words []string, mends map[string]string) (found []Fault) {
	for _, word := range words {
		flag := strings.ReplaceAll(word[:strings.IndexAny(word+"=", "=.")], "_", "-")
		if mend, ok := mends[flag]; ok {
			found = append(found, Fault{flag, mend})
		}
	}
	return found
}

// VariableMend says what to do instead of setting a variable, or returns "" if it may be set.
func VariableMend(name string) string {
	switch name {
	case "DYN_DISCOVERY_BACKEND", "DYN_FILE_KV", "ETCD_ENDPOINTS":
		return useEtcd
	case "DYN_SYSTEM_HOST", "DYN_SYSTEM_PORT", "DYN_TCP_RPC_PORT", "VLLM_NIXL_SIDE_CHANNEL_PORT":
		return "each worker has its own: remove it"
	case "DYN_NAMESPACE", "DYN_SELF_HOST_METADATA", "DYN_GRACEFUL_SHUTDOWN_GRACE_PERIOD_SECS", "DYN_HTTP_GRACEFUL_SHUTDOWN_TIMEOUT_SECS":
		return setByLauncherd
	}
	if slices.Contains(addressVariables, name) {
		return "remove it, and use the runtime's address key"
	}
	return ""
}
