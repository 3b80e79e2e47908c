package install

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"launcherd/internal/fleet"
)

// cpuRelease is the release that the files in recipe are written for.
const cpuRelease = "0.33.0"

// tpuRelease is the preferred release of vllm-tpu, whose wheel is for one Python.
const tpuRelease = "0.32.0"

var tpuPython = version{3, 12}

// A series is a run of vLLM releases whose published wheels need the same of a node.
type series struct {
	since      version
	preferred  string
	cuda       int // only the major version binds: a driver runs any minor one
	driver     int // the first driver branch that runs it
	capability version
	python     [2]version // the oldest and the newest that the preferred release takes
}

// allSeries is newest first.
var allSeries = []series{
	{since: version{0, 20}, preferred: "0.33.0", cuda: 13, driver: 580, capability: version{7, 5}, python: [2]version{{3, 11}, {3, 14}}},
	{since: version{0, 0}, preferred: "0.19.1", cuda: 12, driver: 525, capability: version{7, 0}, python: [2]version{{3, 10}, {3, 13}}},
}

// A choice is the release to install.
type choice struct {
	target  Target
	version string
	python  [2]version
	note    string // what the operator should know about it
}

// choose finds the release for a request on a node, or says why none will run there.
func choose(req Request, node fleet.Inventory) (choice, error) {
	asked := strings.TrimPrefix(req.Version, "v")
	if req.Target == TPU || req.Target == Auto && node.Kind == fleet.TPU {
		return choice{TPU, cmp.Or(asked, tpuRelease), [2]version{tpuPython, tpuPython}, ""}, nil
	}
	if req.Target == CPU || req.Target == Auto && node.Kind != fleet.GPU {
		if asked != "" && asked != cpuRelease {
			return choice{}, fmt.Errorf("only vLLM %s has a CPU build here: leave out --version, or add --target cuda to prepare for GPUs", cpuRelease)
		}
		return choice{CPU, cpuRelease, seriesOf(cpuRelease).python,
			"The CPU build is slow, at a few tokens a second: it is for trying things out."}, nil
	}

	newest := allSeries[0]
	wanted := cmp.Or(asked, newest.preferred)
	s := seriesOf(wanted)
	misfit := s.misfit(node)
	if misfit == "" {
		return choice{CUDA, wanted, s.python, ""}, nil
	}
	i := slices.IndexFunc(allSeries, func(s series) bool { return s.misfit(node) == "" })
	if i < 0 {
		return choice{}, fmt.Errorf("vLLM %s %s; no older release runs here either, except with --target cpu", wanted, misfit)
	}
	older := allSeries[i]
	if asked != "" {
		return choice{}, fmt.Errorf("vLLM %s %s; --version %s runs here as it is", wanted, misfit, older.preferred)
	}
	return choice{CUDA, older.preferred, older.python,
		fmt.Sprintf("This is the older vLLM %s, because %s %s.", older.preferred, wanted, misfit)}, nil
}

func seriesOf(release string) series {
	v := parseVersion(release)
	s := allSeries[slices.IndexFunc(allSeries, func(s series) bool { return !v.before(s.since) })]
	if strings.Contains(release, "+cu12") { // vLLM's own index has such builds of newer releases
		cuda12 := allSeries[len(allSeries)-1]
		s.cuda, s.driver = cuda12.cuda, cuda12.driver
	}
	return s
}

// misfit completes "vLLM X ..." with what the node lacks, or is empty. What an
// inventory does not tell is given the benefit of the doubt, and an old card
// beside newer ones holds nothing back.
func (s series) misfit(node fleet.Inventory) string {
	var best version
	for _, device := range node.Devices {
		if v := parseVersion(device.Capability); best.before(v) {
			best = v
		}
	}
	if best != (version{}) && best.before(s.capability) {
		return fmt.Sprintf("needs a GPU of compute capability %s, and the best here has %s", s.capability, best)
	}
	if cuda := parseVersion(node.CUDA); cuda.major != 0 && cuda.major < s.cuda {
		return fmt.Sprintf("needs CUDA %d, and the NVIDIA driver stops at %s (upgrade it to %d or later)", s.cuda, cuda, s.driver)
	}
	return ""
}

// A version is the first two numbers of one. The zero version is unknown.
type version struct{ major, minor int }

func parseVersion(text string) version {
	var major, minor uint16
	_, _ = fmt.Sscanf(text, "%d.%d", &major, &minor) // what is missing stays zero
	return version{int(major), int(minor)}
}

func (v version) before(w version) bool {
	return cmp.Or(cmp.Compare(v.major, w.major), cmp.Compare(v.minor, w.minor)) < 0
}

func (v version) String() string { return fmt.Sprintf("%d.%d", v.major, v.minor) }
