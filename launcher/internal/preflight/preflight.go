// Package preflight finds out whether a model's workers could start, and fetches
// what they will load, while those that they replace still serve. For a change it runs
// in the daemon, so it meets the permissions and the sandbox that a worker will meet.
package preflight

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"launcherd/internal/engine/container"
	"launcherd/internal/engine/dynamo"
	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/internal/modelinfo"
)

// A Worker is one of a model's, as it would be started.
type Worker struct {
	Model   fleet.Model
	Command fleet.Command
	Image   *container.Run // nil for one on the host
	Env     fleet.Env      // the whole of it
}

// A check is one worker's preflight.
type check struct {
	Worker
	loading vllm.Loading
	files   modelinfo.Files
	scratch string
	show    func(fleet.Step)
	pulling bool // the download is all that is asked for, so none can be left to the engine
}

func (w Worker) check(show func(fleet.Step)) check {
	return check{Worker: w, loading: vllm.LoadingIn(w.Model, w.Command), files: modelinfo.NewFiles(w.Env, w.Command.Dir), show: show}
}

func (c check) progress(text string) { c.show(fleet.Step{Text: text}) }

// Check checks the worker's paths and flags, and fetches its weights. progress
// is given lines for the operator, one at a time and only until Check returns.
func (w Worker) Check(ctx context.Context, progress func(string)) error {
	if len(w.Model.Runtime.Command) == 0 {
		return notInstalled(w.Model.Runtime)
	}
	c := w.check(asLines(progress))
	if err := errors.Join(c.obstacles(c.needs())...); err != nil {
		return err
	}
	if w.Model.Dynamo != nil {
		if err := dynamo.Check(ctx, w.Model, w.Env); err != nil {
			return err
		}
	}
	return c.inScratch(ctx, func(c check) error {
		err := c.tryFlags(ctx)
		if err == nil {
			_, err = c.fetch(ctx)
		}
		return err
	})
}

// Pull is the part of Check that fetches the worker's image and weights.
func (w Worker) Pull(ctx context.Context, show func(fleet.Step)) (fetched []fleet.Fetched, err error) {
	if len(w.Model.Runtime.Command) == 0 {
		return nil, notInstalled(w.Model.Runtime)
	}
	c := w.check(show)
	c.pulling = true
	if err := errors.Join(c.obstacles(append(c.programs(), c.hubNeeds()...))...); err != nil {
		return nil, err
	}
	err = c.inScratch(ctx, func(c check) (err error) {
		fetched, err = c.fetch(ctx)
		return err
	})
	return fetched, err
}

// Paths is the part of Check that only looks. It returns an error for each path that the worker could not use.
func (w Worker) Paths() []error {
	c := w.check(func(fleet.Step) {})
	return c.obstacles(c.needs())
}

// StateFolder says why this user could not keep a launcher's records in dir.
func StateFolder(dir string) error {
	return errors.Join(check{}.obstacles([]need{{"the state folder", dir, writing, "point state_dir at another folder"}})...)
}

func notInstalled(r fleet.Runtime) error {
	return fmt.Errorf("runtime %q is not installed: run `launcherctl runtime install %[1]s`, or set its command", r.Name)
}

// inScratch gives work a check that can run programs: one with a scratch folder, and with its image on the node.
func (c check) inScratch(ctx context.Context, work func(check) error) error {
	// The folder is tethered for longer than it exists, so that there is no moment at which a kill would leave it.
	c.scratch = filepath.Join(os.TempDir(), "launcherd-check-"+rand.Text()[:10])
	_, release, err := tetheredGroup(c.scratch, nil)
	if err != nil {
		return err
	}
	defer release()
	if err := os.Mkdir(c.scratch, 0o700); err != nil {
		return fmt.Errorf("cannot make a scratch folder: %w", err)
	}
	defer os.RemoveAll(c.scratch)
	if c.Image != nil {
		if err := c.pullImage(ctx); err != nil {
			return err
		}
	}
	return work(c)
}
