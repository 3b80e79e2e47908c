// Package e2e tests the built programs from outside, as an operator meets them.
package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
)

// bin is the folder of the programs under test.
var bin string

func program(name string) string { return filepath.Join(bin, name) }

func TestMain(m *testing.M) {
	if err := build(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(bin)
	m.Run()
}

// build compiles the programs, with the race detector if the tests have it.
func build() (err error) {
	if bin, err = os.MkdirTemp("", "launcherd-e2e-"); err != nil {
		return err
	}
	args := []string{"build", "-ldflags=-w", "-o", bin}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if out, err := exec.Command("go", append(args, "../cmd/...", "../plugins/examples/sticky")...).CombinedOutput(); err != nil {
		return fmt.Errorf("cannot build the programs: %w\n%s", err, out)
	}
	return os.Chmod(bin, 0o755) // one test runs launcherctl as another user
}
