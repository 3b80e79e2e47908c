package vllm

import (
	"slices"

	"launcherd/internal/fleet"
)

// tpuFailures are the ways in which an engine fails to get its chips.
var tpuFailures = []logSignature{
	onLine(`(?:TPU is|libtpu\.so) already in used? by (?:process with )?pid (\d+)`, stopsOneStart,
		"the TPU is in use by process $1: end it, or choose other `devices`"),
	onLine(`(TPU is|libtpu\.so) already in used? by|libtpu multi-process lockfile`, stopsOneStart,
		"libtpu says that the TPU is in use: end the program that has it (`sudo lsof /dev/vfio/* /dev/accel*`) or, if there is none, remove another user's /tmp/libtpu_lockfile"),
	onLine(`/dev/(vfio/|accel)\d+.*Device or resource busy`, stopsOneStart,
		"a chip is busy, as it is for some seconds after its process is killed: if this repeats, end the program that has it (`sudo lsof /dev/vfio/* /dev/accel*`)"),
	onLine(`/dev/(vfio/|accel)\d+.*(Permission denied|Operation not permitted)`, stopsEveryStart,
		"launcherd's user may not open the chips: give it read and write access to /dev/vfio/* or /dev/accel*"),
	onLine(`^RuntimeError: Unable to initialize backend 'tpu'|TPU may be present.*Falling back to cpu`, stopsOneStart,
		"JAX cannot use the TPU: name a `runtime` made by `launcherctl runtime install --target tpu`, and check the TPU_ variables in `env`"),
}

// LostTPU returns the first sign in a start's log that the engine has not got its chips.
// Lines of any level count, since JAX may take it for no error and serve from the CPU.
func LostTPU(log []byte) (fleet.Diagnosis, bool) {
	return lastWords{errors: slices.Collect(logLines(log))}.match(tpuFailures)
}
