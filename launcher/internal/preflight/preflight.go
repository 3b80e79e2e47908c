// Package preflight finds out whether a model's workers could start, and fetches
// what they will load, while those that they replace still serve. It runs in the
// daemon, so it meets the permissions and the sandbox that a worker will meet.
package preflight

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"

	"launcherd/internal/engine/container"
	"launcherd/internal/engine/dynamo"
	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/internal/modelinfo"
)

// A check is one model's preflight.
type check struct {
	runtime  fleet.Runtime
	image    *container.Run
	serve    func(model string) []string // the words between the runtime's command and the flags
	flags    []string                    // what follows `serve MODEL`
	loading  vllm.Loading
	dir      string
	env      fleet.Env
	files    modelinfo.Files
	scratch  string
	progress func(string)
}

// Run checks the paths and the flags of a worker of m, which would be started with
// command, in image if that is not nil, and with env as its whole environment, and fetches its weights. progress
// is given lines for the operator, one at a time and only until Run returns.
func Run(ctx context.Context, m fleet.Model, command fleet.Command, image *container.Run, env fleet.Env, progress func(string)) error {
	if len(m.Runtime.Command) == 0 {
		return fmt.Errorf("runtime %q is not installed: run `launcherctl runtime install %[1]s`, or set its command", m.Runtime.Name)
	}
	c := check{
		runtime: m.Runtime, image: image, flags: vllm.FlagsIn(m, command), loading: vllm.LoadingIn(m, command),
		dir: command.Dir, env: env, files: modelinfo.NewFiles(env, command.Dir), progress: progress,
	}
	if err := c.paths(); err != nil {
		return err
	}
	c.serve = func(model string) []string { return []string{"serve", model} }
	if m.Dynamo != nil {
		if err := dynamo.Check(ctx, m, env); err != nil {
			return err
		}
		c.serve, c.flags = dynamo.Serve, command.Argv[len(m.Runtime.Command)+len(dynamo.Serve("")):]
	}

	// The folder is tethered for longer than it exists, so that there is no moment at which a kill would leave it.
	c.scratch = filepath.Join(os.TempDir(), "launcherd-check-"+rand.Text()[:10])
	_, release, err := tetheredGroup(c.scratch)
	if err != nil {
		return err
	}
	defer release()
	if err := os.Mkdir(c.scratch, 0o700); err != nil {
		return fmt.Errorf("cannot make a scratch folder: %w", err)
	}
	defer os.RemoveAll(c.scratch)
	if image != nil {
		if err := c.pullImage(ctx); err != nil {
			return err
		}
	}
	if err := c.tryFlags(ctx); err != nil {
		return err
	}
	return c.fetch(ctx)
}
