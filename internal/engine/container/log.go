package container

import (
	"bytes"
	"regexp"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

var pullLine = regexp.MustCompile(`^(Trying to pull|Resolv(ed|ing) "|Getting image source|Copying (blob|config)|Writing manifest|Storing signatures|Unable to find image)` +
	`|^[0-9a-f]{12}: |: Pulling from |(Converting OCI blobs|Starting build|(Fetching|Extracting) OCI image|unpack layer|Creating SIF file)`)

// Pulling reports whether a line of a log is one of an image being pulled.
func Pulling(line string) bool { return pullLine.MatchString(line) }

const loosen = "`launcherctl check` prints what the service needs for it"

// failures are the container engines' own, the more telling first.
var failures = []struct {
	pattern   *regexp.Regexp
	reason    string
	permanent bool
}{
	{regexp.MustCompile(`permission denied while trying to connect to the [Dd]ocker`), "this user may not use Docker: " + loosen, true},
	{regexp.MustCompile(`Cannot connect to the Docker daemon|failed to connect to the docker API`), "Docker is not running: start it", false},
	{regexp.MustCompile(`newuidmap|cannot clone|cannot set up namespace|[Ff]ailed to (create|set) \w+ (namespace|propagation)|no subuid ranges`), "this user may not make containers: " + loosen, true},
	{regexp.MustCompile(`unresolvable CDI devices|stat nvidia.com/gpu`), "Podman does not know the GPUs: it takes Podman 4.1, and `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`", true},
	{regexp.MustCompile(`could not select device driver|failed to discover GPU vendor`), "Docker does not know the GPUs: install the NVIDIA Container Toolkit", true},
	{regexp.MustCompile(`unsatisfied condition: cuda>=`), "the NVIDIA driver is too old for the image: upgrade it, or name an `image` for an older CUDA", true},
	{regexp.MustCompile(`short-name .* did not resolve|short-name resolution enforced`), "Podman does not know where the image is: begin `image` with its registry", true},
	{regexp.MustCompile(`manifest unknown|pull access denied|requested access to the resource is denied|image not known|could not open image`), "there is no such image, or it needs a login: correct `image`", true},
	{regexp.MustCompile(`pinging container registry|failed to resolve reference|Unable to handle docker://`), "the image cannot be pulled: check `image` and the network", false},
	{regexp.MustCompile(`vllm.*executable file not found|executable file .vllm. not found`), "the image has no `vllm` on its PATH: correct `image`", true},
	{regexp.MustCompile(`^(Error|docker|FATAL): |^unknown (shorthand )?flag`), "the container did not start: check `container_args` and `mounts`", false},
}

// Failure explains a container that never began to run its program.
func Failure(log []byte) (fleet.Diagnosis, bool) {
	var startup vllm.Startup
	if _, _ = startup.Write(log); startup.Begun() {
		return fleet.Diagnosis{}, false
	}
	for _, f := range failures {
		for line := range bytes.Lines(log) {
			if f.pattern.Match(line) {
				var shown vllm.Startup
				_, _ = shown.Write(line)
				return fleet.Diagnosis{Reason: f.reason, Line: shown.LastLine(), Permanent: f.permanent}, true
			}
		}
	}
	return fleet.Diagnosis{}, false
}

// Diagnose explains the end of an engine in a container.
func Diagnose(log []byte, exit fleet.Exit) fleet.Diagnosis {
	const signalled = 128 // is added to the number of a signal that ends a container, as by a shell
	if exit.Code > signalled && exit.Code <= signalled+64 {
		exit.Code, exit.Signal = 0, exit.Code-signalled
	}
	if why, ok := Failure(log); ok && exit.Signal == 0 && len(log) < vllm.DiagnosedTail/2 { // a long log may have lost its beginning
		return why
	}
	return vllm.Diagnose(log, exit)
}
