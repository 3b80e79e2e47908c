package shim

import (
	"os"
	"regexp"
	"strconv"
)

var oomKillLine = regexp.MustCompile(`(?m)^oom_kill (\d+)$`)

// countOOMKills returns how many processes the kernel has killed for lack of
// memory since it booted, at a cgroup's limit too. It does not say which, so a
// rise is evidence only together with a SIGKILL.
func countOOMKills() int {
	vmstat, _ := os.ReadFile("/proc/vmstat")
	match := oomKillLine.FindSubmatch(vmstat)
	if match == nil {
		return 0
	}
	n, _ := strconv.Atoi(string(match[1]))
	return n
}
