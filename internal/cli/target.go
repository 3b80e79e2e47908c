package cli

import (
	"slices"
	"strconv"
	"strings"

	"launcherd/internal/api"
	"launcherd/internal/fleet"
)

// resolve finds what a name stands for: a model, an alias, or a worker as in
// "gemma/0" or "gemma:prefill/0". No name stands for the only model.
func resolve(status api.Status, name string) (api.Target, error) {
	if m, ok := modelNamed(status, name); ok {
		return api.Target{Model: m.Name}, nil
	}
	if slash := strings.LastIndexByte(name, '/'); slash > 0 {
		model, role, _ := strings.Cut(name[:slash], ":")
		m, ok := modelNamed(status, model)
		if replica, err := strconv.Atoi(name[slash+1:]); ok && err == nil && replica >= 0 {
			return api.Target{Model: m.Name, Role: fleet.Role(role), Replica: &replica}, nil
		}
	}
	var names []string
	for _, m := range status.Models {
		names = append(names, m.Name)
	}
	switch {
	case len(names) == 0:
		return api.Target{}, usagef("the daemon has no models: `launcherctl add` writes one, and `launcherctl apply` then serves it")
	case name == "":
		return api.Target{}, usagef("name a model: %s", strings.Join(names, ", "))
	default:
		return api.Target{}, usagef("there is no model or worker %q; the models are: %s", name, strings.Join(names, ", "))
	}
}

func modelNamed(status api.Status, name string) (api.Model, bool) {
	i := slices.IndexFunc(status.Models, func(m api.Model) bool {
		return m.Name == name || slices.Contains(m.Aliases, name) || name == "" && len(status.Models) == 1
	})
	if i < 0 {
		return api.Model{}, false
	}
	return status.Models[i], true
}

// workersOf returns the workers that a target stands for now.
func workersOf(status api.Status, t api.Target) []api.Worker {
	m, _ := modelNamed(status, t.Model)
	return slices.DeleteFunc(slices.Clone(m.Workers), func(w api.Worker) bool {
		return t.Replica != nil && fleet.ParseWorkerID(w.ID) != fleet.WorkerID{Model: t.Part(), Replica: *t.Replica}
	})
}

// firstOf returns the optional argument of a command.
func firstOf(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

func noWorker(name string) error {
	return usagef("there is no worker %q; `launcherctl status` lists them", name)
}
