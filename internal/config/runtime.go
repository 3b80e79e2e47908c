package config

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/internal/paths"
)

const defaultRuntime = "default"

// A runtime is a fleet.Runtime with the environment that its models start from.
type runtime struct {
	fleet.Runtime
	env       fleet.Env
	container fleet.Container

	isDynamo bool
	etcd     []string
	address  string
}

// A runtime's name is also its folder's, and a plugin's is a label in metrics.
var plainName = regexp.MustCompile(`^\w[\w.+-]*$`)

// runtime returns the runtime of a name, which is asked for by the value user.
// Each is read once, so that its faults are reported once.
func (n *node) runtime(name string, user value) *runtime {
	if r, ok := n.runtimes[name]; ok {
		return r
	}
	r := &runtime{Runtime: fleet.Runtime{Name: name, Transport: "unix"}}
	if !plainName.MatchString(name) {
		user.errorf("%q cannot name a runtime: use letters, digits, and any of . _ + - after the first", name)
		return r
	}
	i := slices.IndexFunc(n.runtimeTables, func(table value) bool { return table.leaf() == name })
	var table value
	if i >= 0 {
		table, user = n.runtimeTables[i], n.runtimeTables[i]
		runtimeKeys.read(r, user)
		r.settleKind(user)
	}
	r.settleImage(table, n.image)
	if r.Command == nil && !r.isDynamo {
		r.Command = installed(name)
	}
	if r.Container == nil {
		r.Release = vllm.ReadRelease(r.Command)
	}
	switch {
	case r.Command != nil, r.isDynamo:
	case name == defaultRuntime:
		user.warnf("vLLM is neither on PATH nor installed by launcherd: run `launcherctl runtime install`, or set command in [runtimes.default]")
	case i >= 0:
		user.warnf("runtime %q has no command and is not installed: run `launcherctl runtime install %[1]s`, or set its command", name)
	default:
		n.refuseRuntime(name, user)
		return r
	}
	n.runtimes[name] = r
	return r
}

func (n *node) refuseRuntime(name string, user value) {
	if n.incomplete {
		return
	}
	known := []string{defaultRuntime}
	for _, table := range n.runtimeTables {
		known = append(known, table.leaf())
	}
	mend := fmt.Sprintf("add a [runtimes.%q] table, or run `launcherctl runtime install %[1]s`", name)
	if near := nearest(name, known); near != "" {
		mend = fmt.Sprintf("did you mean %q? If not, %s", near, mend)
	}
	user.errorf("there is no runtime %q: %s", name, mend)
}

// installed returns the command of a runtime that is not given one, or nil.
func installed(name string) []string {
	candidates := []string{
		filepath.Join(paths.UserRuntimes(), name, "bin", "vllm"),
		filepath.Join(paths.SystemRuntimes, name, "bin", "vllm"),
	}
	if name == defaultRuntime {
		candidates = append(candidates, "vllm")
	}
	for _, candidate := range candidates {
		if program, err := exec.LookPath(candidate); err == nil {
			return []string{program}
		}
	}
	return nil
}

func (v value) engineCommand() []string {
	words := v.command("correct it, or for plain vLLM run `launcherctl runtime install` and remove it")
	if len(words) > 0 && words[len(words)-1] == "serve" {
		v.errorf(`%s ends in "serve", which launcherd adds: remove it`, v.name())
	}
	return words
}

// command reads a program and its first arguments. Links are not followed: a
// virtual environment's programs find their packages by the path that they were run by.
func (v value) command(ifMissing string) []string {
	before := len(v.report.problems)
	words := v.words()
	switch {
	case len(v.report.problems) > before:
		return nil
	case len(words) == 0 || words[0] == "":
		v.mustBe(`a program, such as "/path/to/program"`)
		return nil
	case assignment.MatchString(words[0]):
		v.errorf("%s begins with a variable, and no shell runs it: move that to env", v.name())
		return nil
	}
	if strings.Contains(words[0], "/") {
		words[0] = absolute(words[0], v.dir)
	}
	if program, err := exec.LookPath(words[0]); err != nil {
		v.warnf("%s: %s is not a program that can be run here: %s", v.name(), words[0], ifMissing)
	} else {
		words[0] = program
	}
	return words
}
