package dynamo

import (
	"bytes"
	"fmt"
	"strings"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

// etcdFailures is what each line means, the more telling first. After that one, a process exits with status 0.
var etcdFailures = []struct{ words, what string }{
	{"Unable to maintain lease", "it lost its lease in etcd"},
	{"Could not connect to etcd", "it cannot connect to etcd"},
}

// Diagnose explains the end of a frontend or a worker from its exit and the end of its log.
func Diagnose(role fleet.Role, log []byte, exit fleet.Exit) fleet.Diagnosis {
	for _, f := range etcdFailures {
		if at := bytes.LastIndex(log, []byte(f.words)); at >= 0 {
			line, _, _ := bytes.Cut(log[at:], []byte("\n"))
			return fleet.Diagnosis{Reason: f.what + ": see that the runtime's `etcd` runs, and that this node reaches it", Line: fmt.Sprintf("%.500s", line)}
		}
	}
	d := vllm.Diagnose(withoutChatter(log), exit)
	if role == fleet.Frontend {
		d.Reason = strings.NewReplacer("this vLLM", "Dynamo's frontend", "vLLM", "Dynamo's frontend", "`args`", "`frontend_args`").Replace(d.Reason)
	}
	return d
}

// withoutChatter leaves out Dynamo's own INFO lines, of which each request makes
// several. They are never the cause, and would take seconds to search.
func withoutChatter(log []byte) (kept []byte) {
	for line := range bytes.Lines(log) {
		if _, rest, _ := bytes.Cut(line, []byte(" ")); !bytes.HasPrefix(rest, []byte(" INFO ")) {
			kept = append(kept, line...)
		}
	}
	return kept
}
