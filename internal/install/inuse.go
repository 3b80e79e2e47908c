package install

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

// checkIdle fails if any process runs from the folder.
func checkIdle(folder string) error {
	prefixes := []string{folder + "/"}
	if resolved, err := filepath.EvalSymlinks(folder); err == nil {
		prefixes = append(prefixes, resolved+"/")
	}
	within := func(path string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
	}
	procs, err := procfs.AllProcs()
	if err != nil {
		return fmt.Errorf("cannot tell whether it is in use: %w", err)
	}
	for _, proc := range procs {
		if slices.ContainsFunc(filesRunBy(proc), within) {
			name, _ := proc.Comm()
			return fmt.Errorf("it is in use by process %d (%q): stop that first, or choose another name", proc.PID, name)
		}
	}
	return nil
}

// filesRunBy returns a process's interpreter, script and libraries, as far as we
// may see them. Only the first two show for another user's process, and only the
// last for vLLM's children, which overwrite their command lines.
func filesRunBy(proc procfs.Proc) []string {
	argv, _ := proc.CmdLine()
	files := argv[:min(2, len(argv))]
	maps, _ := proc.ProcMaps()
	for _, m := range maps {
		files = append(files, m.Pathname)
	}
	return files
}
