package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"launcherd/internal/config"
)

// modelFlags are those of every command that starts a private launcher.
type modelFlags struct {
	set  config.Adhoc
	args string
}

func addModelFlags(cmd *cobra.Command) *modelFlags {
	f, flags := new(modelFlags), cmd.Flags()
	flags.StringVar(&f.args, "args", "", "vLLM's `flags` in one string, quoted as for a shell")
	flags.StringVar(&f.set.Name, "name", "", "the `name` that clients ask for (default MODEL)")
	flags.StringVar(&f.set.Replicas, "replicas", "", "how many workers: `N`, or \"fill\" (default 1; in a Slurm job, fill)")
	flags.StringVar(&f.set.TensorParallel, "tensor-parallel", "", "GPUs for each worker: `N`, or \"auto\" (default 1; in a Slurm job, auto)")
	flags.StringVar(&f.set.Runtime, "runtime", "", "the `name` of an installed or configured runtime")
	flags.StringVar(&f.set.Image, "image", "", "run vLLM from this container `image`, or .sif file")
	return f
}

// adhoc returns what the flags ask for. With no model, that is the models of --config.
func (f *modelFlags) adhoc(model string) (adhoc config.Adhoc, err error) {
	adhoc = f.set
	adhoc.Model = model
	if adhoc.Args, err = config.SplitArgs(f.args); err != nil {
		return adhoc, usagef("--args: %w", err)
	}
	return adhoc, nil
}

// asFlags turns the settings that a diagnosis names into the flags that stand for them.
var asFlags = strings.NewReplacer(
	"`args`", "--args", "`model`", "MODEL", "`runtime`", "--runtime", "`image`", "--image",
	"`replicas`", "--replicas", "`tensor_parallel`", "--tensor-parallel", "`memory`", "--gpu-memory-utilization",
)
