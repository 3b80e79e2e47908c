package shim

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestNoCgroupButTheServicesOwnIsDivided(t *testing.T) {
	for path, ours := range map[string]bool{
		"/system.slice/launcherd.service":                          true,
		"/system.slice/system-launcherd.slice/launcherd@b.service": true,
		"/system.slice/launcherd.service/worker-m.0-1-abcd":        false,
		"/system.slice/slurmd.service":                             false,
		"/system.slice/slurmstepd.scope/job_7/step_0/user/task_0":  false,
		"/user.slice/user-1000.slice/session-3.scope":              false,
		"/": false,
	} {
		mount := t.TempDir()
		dir := filepath.Join(mount, path)
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "cgroup.kill"), nil, 0o644)); err != nil {
			t.Fatal(err)
		}
		if err := unix.Setxattr(dir, "user.delegate", []byte("1"), 0); err != nil {
			t.Skip("the temporary folder cannot stand in for a cgroup:", err)
		}
		if got := findDelegated([]byte("1:cpu:/\n0::"+path+"\n"), "/absent", mount); (got != "") != ours {
			t.Errorf("%s: got %q", path, got)
		}
	}
}
