package slurm

import (
	"cmp"
	"context"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// This file finds out what Slurm's configuration makes of a GPU's number.

const maxMinor = 1023 // of a device file

// confines reports whether Slurm lets a job open only the device files of its own GPUs.
func (n Node) confines() bool {
	conf, _ := ReadConf(FindConf("/", n.Conf)) // what cannot be read sets nothing
	cgroup, _ := ReadConf(filepath.Join(conf.Dir, "cgroup.conf"))
	return strings.Contains(conf.Value("TaskPlugin"), "cgroup") &&
		slices.Contains([]string{"yes", "true", "up", "1"}, strings.ToLower(cgroup.Value("ConstrainDevices")))
}

// runsHooksInJobs reports whether the prolog is confined as the job is.
func (n Node) runsHooksInJobs() bool {
	conf, _ := ReadConf(FindConf("/", n.Conf))
	return strings.Contains(strings.ToLower(conf.Value("PrologFlags")), "runinjob") && n.confines()
}

// minors returns the device file of each GPU, in the order by which Slurm numbers them.
// That order comes of gres.conf, the types in slurm.conf and AutoDetect together, so slurmd is asked for it.
func (n Node) minors(ctx context.Context) ([]int, error) {
	stdout, stderr, err := n.run(ctx, "slurmd", "-G", "-N", n.Name)
	return parseMinors(stdout + stderr), err
}

// unknownMinor stands for a file that is not named as NVIDIA's are.
const unknownMinor = -1

var (
	gpuLine    = regexp.MustCompile(`Gres Name=gpu .*?Count=(\d+) .*?File=(\S+)`)
	deviceFile = regexp.MustCompile(`/nvidia(?:(\d+)|\[([\d,-]+)\])(?:,|$)`)
)

// parseMinors reads what `slurmd -G` prints. A line is about Count GPUs. It has
// more files than that for a MIG instance, whose first is that of the whole card.
func parseMinors(text string) (minors []int) {
	for _, line := range gpuLine.FindAllStringSubmatch(text, -1) {
		var named []int
		for _, file := range deviceFile.FindAllStringSubmatch(line[2], -1) {
			named = append(named, expand(file[1]+file[2])...)
		}
		count, _ := strconv.Atoi(line[1])
		for i := range min(count, maxMinor+1) {
			if i < len(named) {
				minors = append(minors, named[i])
			} else {
				minors = append(minors, unknownMinor)
			}
		}
	}
	return minors
}

// expand lists the numbers of ranges such as "0-2,5".
func expand(ranges string) (numbers []int) {
	for part := range strings.SplitSeq(ranges, ",") {
		from, to, _ := strings.Cut(part, "-")
		first, err := strconv.Atoi(from)
		last, _ := strconv.Atoi(cmp.Or(to, from))
		for n := first; err == nil && n <= min(last, maxMinor); n++ {
			numbers = append(numbers, n)
		}
	}
	return numbers
}
