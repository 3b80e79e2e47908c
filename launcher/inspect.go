package launcher

import (
	"errors"
	"fmt"
	"io/fs"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/launcher/internal/plan"
	"launcherd/launcher/internal/preflight"
	"launcherd/launcher/internal/site"
)

// This file is what can be learnt of a node without a launcher. It changes nothing.

// Obstacles names each path that this user would need, to run a launcher with these
// options on a node, and could not use. A remark with no model is about the state folder.
func Obstacles(o Options, inv fleet.Inventory) (remarks []fleet.Remark) {
	if err := preflight.StateFolder(o.StateDir); err != nil {
		remarks = append(remarks, fleet.Remark{Message: err.Error()})
	}
	host := site.NewHost(o.StateDir, o.Environ, o.Loopback)
	for _, m := range plan.Parts(o.Models) {
		if !m.Role.Answers() || len(m.Runtime.Command) == 0 {
			continue
		}
		w, err := sampleWorker(host, m, inv)
		faults := []error{err}
		if err == nil {
			faults = w.Paths()
		}
		for _, fault := range faults {
			remarks = append(remarks, fleet.Remark{Model: m.Name, Message: fault.Error()})
		}
	}
	return remarks
}

// maxUnservedLog is well under the size at which a log loses its beginning.
const maxUnservedLog = 4 << 20

// UnservedLog returns the command and the log of an attempt that no request can have
// reached, so that the log holds no prompt. For any other attempt, the error says why not.
func UnservedLog(stateDir string, a fleet.Attempt) (argv []string, log []byte, err error) {
	r := site.NewHost(stateDir, nil, "").Records.Record(a)
	spec, err := r.Spec()
	_, ready := r.Ready()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil, errors.New("it has no record")
	case err != nil:
		return nil, nil, err
	case r.Running() || !errors.Is(ready, fs.ErrNotExist):
		return nil, nil, errors.New("it may have taken requests")
	case spec.Role != "" || spec.Address.Network != "unix":
		return nil, nil, errors.New("it had a port, by which requests may have come unseen")
	}
	log, _, err = r.Tail(maxUnservedLog + 1)
	if len(log) > maxUnservedLog {
		return nil, nil, fmt.Errorf("it is over %d MiB", maxUnservedLog>>20)
	}
	return spec.HostArgv(), vllm.BeforeServing(log), err
}
