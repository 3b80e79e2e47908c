package preflight

import (
	"fmt"
	"testing"

	"launcherd/internal/engine/container"
	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

func TestAContainerEnginesComplaintCountsOnlyIfTheImageDidNotRun(t *testing.T) {
	for then, want := range map[string]string{parses: "<nil>", "exit 125": "may not make containers"} {
		b := newBench(t)
		b.script("bin/podman", `[ "$1" = run ] || exit 0; echo 'cannot find UID/GID for user a: no subuid ranges found' >&2; `+then)
		b.m.Source = b.dir
		b.m.Runtime.Container = &fleet.Container{Engine: fleet.Podman, Program: b.path("bin/podman"), Image: "vllm:1"}
		command := vllm.Command(b.m, fleet.Placement{Tensor: 1}, vllm.Site{}, b.env)
		image := container.Around(b.m, command, b.dir, b.env)
		contains(t, fmt.Sprint(Run(t.Context(), b.m, command, &image, b.env.With(command.Env), func(string) {})), want)
	}
}
