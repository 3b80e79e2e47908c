package dynamo

import (
	"bytes"
	"context"
	_ "embed" // for the script
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"launcherd/internal/fleet"
)

//go:embed versions.py
var versionsScript string

const versionsLimit = time.Minute // for a Python on a cold network disk

// ErrUnfit marks an environment in which no start can succeed.
var ErrUnfit = errors.New("is not fit to run Dynamo")

// versions is what an environment holds. An empty one is of a package that is missing.
type versions struct {
	Dynamo, Core, VLLM, NIXL string
	Requires                 []string // ai-dynamo's requirements
}

// Check reports what keeps m from running in its runtime, with env as the whole environment. It changes nothing there.
func Check(ctx context.Context, m fleet.Model, env fleet.Env) error {
	ctx, cancel := context.WithTimeout(ctx, versionsLimit)
	defer cancel()
	argv := slices.Concat(m.Runtime.Command, []string{"-c", versionsScript})
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = m.Dir, env.Environ(), time.Second
	out, err := cmd.Output()
	var v versions
	if out = bytes.TrimSpace(out); err == nil {
		err = json.Unmarshal(out[bytes.LastIndexByte(out, '\n')+1:], &v) // a wrapper may have printed a banner
	}
	if err != nil {
		return fmt.Errorf("cannot ask runtime %q for its versions: %w; its `command` must be the Python of Dynamo's environment", m.Runtime.Name, err)
	}
	if fault := v.fault(m.Dynamo.Prefill != nil); fault != "" {
		return fmt.Errorf("runtime %q %w: %s", m.Runtime.Name, ErrUnfit, fault)
	}
	return nil
}

var vllmPin = regexp.MustCompile(`^vllm(?:\[.*\])? *== *([\w.]+)`)

func (v versions) fault(transfers bool) string {
	const install = "`pip install 'ai-dynamo[vllm]'` there, or correct its `command`"
	release := func(version string) string { return strings.Split(version, "+")[0] } // less a label such as +cu129
	var major, minor int
	_, _ = fmt.Sscanf(v.Dynamo, "%d.%d", &major, &minor) // what cannot be read counts as old
	switch {
	case v.Dynamo == "":
		return "it has no ai-dynamo; run " + install
	case major < 1 || major == 1 && minor < 6:
		return fmt.Sprintf("it has Dynamo %s, and launcherd needs 1.6 or later", v.Dynamo)
	case release(v.Core) != release(v.Dynamo):
		return fmt.Sprintf("it has Dynamo %s without ai-dynamo-runtime %[1]s; run %s", v.Dynamo, install)
	case v.VLLM == "":
		return "it has no vLLM; run " + install
	case transfers && v.NIXL == "":
		return "it has no nixl, by which prefill workers pass on their caches; run " + install
	}
	for _, requirement := range v.Requires {
		if pin := vllmPin.FindStringSubmatch(requirement); pin != nil && pin[1] != release(v.VLLM) {
			return fmt.Sprintf("Dynamo %s is built for vLLM %s, and it has %s; give Dynamo an environment of its own", v.Dynamo, pin[1], v.VLLM)
		}
	}
	return ""
}
