package tpu

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"launcherd/internal/fleet"
)

// libtpu's own ports. A worker adds the index of its first chip, which no other can have.
const (
	metricsPort = 8431
	processPort = 8476
)

// shapes gives the mesh that so many chips make.
var shapes = map[int]string{1: "1,1,1", 2: "1,2,1", 4: "2,2,1", 8: "2,4,1"}

// Env returns the variables for a worker on the given chips, of which there are
// 1, 2, 4 or 8. They go on top of those that it inherits and those that its model sets.
//
// With no chips, it returns only what keeps the engine from asking the cloud's
// metadata service, which tpu-inference does as soon as it is imported.
func Env(inv fleet.Inventory, chips []int, inherited, own fleet.Env) fleet.Env {
	env, given := fleet.Env{}, inherited.With(own)
	for name, text := range describeHost(inv) {
		if given.Get(name) == "" {
			env.Set(name, text)
		}
	}
	if len(chips) == 0 || len(chips) == len(inv.Devices) {
		return env
	}
	// What is inherited describes the whole host, so only the model may choose another shape.
	shape := cmp.Or(own.Get("TPU_CHIPS_PER_PROCESS_BOUNDS"), own.Get("TPU_CHIPS_PER_HOST_BOUNDS"), shapes[len(chips)])
	port := strconv.Itoa(processPort + chips[0])
	for name, text := range map[string]string{
		"TPU_VISIBLE_CHIPS": fleet.JoinIndexes(chips),

		// libtpu reads two spellings, which must agree.
		"TPU_CHIPS_PER_PROCESS_BOUNDS": shape, "TPU_CHIPS_PER_HOST_BOUNDS": shape,
		"TPU_PROCESS_BOUNDS": "1,1,1", "TPU_HOST_BOUNDS": "1,1,1",

		"TPU_PROCESS_PORT": port, "TPU_PROCESS_ADDRESSES": "localhost:" + port, "CLOUD_TPU_TASK_ID": "0",
		"TPU_RUNTIME_METRICS_PORTS": strconv.Itoa(metricsPort + chips[0]),
	} {
		env.Set(name, text)
	}
	return env
}

// describeHost answers what the metadata service would be asked, as for a host that is part of no larger slice.
func describeHost(inv fleet.Inventory) map[string]string {
	vars := map[string]string{
		"TPU_SKIP_MDS_QUERY": "1", "TPU_ACCELERATOR_TYPE": "none",
		"TPU_NAME": "localhost", "TPU_WORKER_ID": "0", "TPU_WORKER_HOSTNAMES": "localhost",
	}
	if inv.Kind != fleet.TPU {
		return vars
	}
	g, _ := generationOf(inv.Devices[0])
	maps.Copy(vars, map[string]string{
		"TPU_ACCELERATOR_TYPE": fmt.Sprint(g.family, "-", g.perChip*len(inv.Devices)),
		"JAX_PLATFORMS":        "tpu,cpu", // JAX then fails where it would have made do with the CPU
	})
	if shape, ok := shapes[len(inv.Devices)]; ok {
		vars["TPU_CHIPS_PER_HOST_BOUNDS"], vars["TPU_HOST_BOUNDS"] = shape, "1,1,1"
	}
	return vars
}

// Restrict applies the value of an inherited TPU_VISIBLE_CHIPS. It returns a copy
// of inv with a hold on every chip that the list leaves out. An empty list leaves out none.
func Restrict(inv fleet.Inventory, visible string) (fleet.Inventory, error) {
	var named []int
	for entry := range strings.FieldsSeq(strings.ReplaceAll(visible, ",", " ")) {
		index, err := strconv.Atoi(entry)
		if _, listed := inv.Device(index); err != nil || !listed {
			return fleet.Inventory{}, fmt.Errorf("cannot apply TPU_VISIBLE_CHIPS=%q: %q is not one of this host's chips, 0 to %d; correct the variable or unset it",
				visible, entry, len(inv.Devices)-1)
		}
		named = append(named, index)
	}
	inv.Devices = slices.Clone(inv.Devices)
	for i, d := range inv.Devices {
		if named != nil && !slices.Contains(named, d.Index) {
			inv.Devices[i].Hold = fleet.Hold{Reason: "outside TPU_VISIBLE_CHIPS"}
		}
	}
	return inv, nil
}
