package vllm

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"launcherd/internal/fleet"
)

// mostLenVariable has the TPU runner of a few releases compile a second, shorter shape.
const mostLenVariable = "VLLM_TPU_MOST_MODEL_LEN"

// ReadRelease tells which vLLM a command runs, from the packages of the virtual
// environment that it lies in. It runs nothing: vLLM takes many seconds to say, and
// its TPU build asks the cloud's metadata service meanwhile.
func ReadRelease(command []string) fleet.Release {
	if len(command) == 0 {
		return fleet.Release{}
	}
	target, _ := filepath.EvalSymlinks(command[0]) // as where pipx has put it on PATH
	for _, program := range []string{command[0], target} {
		if r := releaseOf(packagesBeside(program)); r.Name != "" {
			return r
		}
	}
	return fleet.Release{}
}

// packagesBeside returns the versions of the packages that a program can import, by name.
func packagesBeside(program string) map[string]string {
	if !filepath.IsAbs(program) {
		return nil
	}
	versions := map[string]string{}
	found, _ := fs.Glob(os.DirFS(filepath.Join(program, "../..")), "lib/python3*/*-packages/*.dist-info") // the pattern is sound
	for _, path := range found {
		name, version, _ := strings.Cut(strings.TrimSuffix(filepath.Base(path), ".dist-info"), "-")
		versions[strings.ToLower(name)] = version
	}
	return versions
}

func releaseOf(packages map[string]string) fleet.Release {
	name, version := "vllm-tpu", packages["vllm_tpu"]
	if version == "" {
		name, version = "vLLM", packages["vllm"]
	}
	if version == "" {
		return fleet.Release{}
	}
	have := make([]int, 3)
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &have[0], &have[1], &have[2]) // what is missing stays zero
	before := func(minor, patch int) bool { return slices.Compare(have, []int{0, minor, patch}) < 0 }

	forTPU, plugin := name == "vllm-tpu", packages["tpu_inference"] != ""
	r := fleet.Release{Name: name + " " + version, TPU: forTPU || plugin || packages["libtpu"] != ""}
	switch {
	case before(9, 2), forTPU && before(10, 0):
		r.NoMostLen = "is older than " + mostLenVariable
	case !forTPU && !before(15, 0), !before(26, 0):
		r.NoMostLen = "no longer reads " + mostLenVariable
	case !before(14, 0), forTPU && !before(11, 0):
		r.NoMostLen = "ignores " + mostLenVariable
	case plugin:
		r.NoMostLen = "ignores " + mostLenVariable + " where tpu-inference is installed"
	}
	return r
}
