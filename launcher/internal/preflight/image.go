package preflight

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"time"

	"launcherd/internal/engine/container"
	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

// pullImage brings the runtime's image to the node, unless it is there: a tag that has moved on is not followed.
func (c check) pullImage(ctx context.Context) error {
	if err := c.Image.MakeCaches(); err != nil {
		return fmt.Errorf("cannot make a cache for the container: %w", err)
	}
	present, pull := container.Fetch(c.Image.Container)
	if present != nil {
		if _, exit, err := c.run(ctx, child{argv: present, onHost: true}); err != nil || exit == (fleet.Exit{}) {
			return err
		}
	}
	if pull == nil {
		return nil
	}
	c.progress("pulling " + c.Image.Image)
	log, exit, err := c.run(ctx, child{argv: pull, onHost: true, watch: &pullWatch{show: c.progress}})
	if err != nil || exit == (fleet.Exit{}) || lacksProgram(log) {
		return err
	}
	why := container.Diagnose(log, exit)
	return fmt.Errorf("cannot pull %s: %s\n  %s", c.Image.Image, why.Reason, why.Line)
}

func lacksProgram(log []byte) bool { return bytes.Contains(log, []byte("executable file")) }

// A pullWatch shows a line of a pull now and then.
type pullWatch struct {
	log   vllm.Startup
	shown time.Time
	show  func(string)
}

func (w *pullWatch) Write(p []byte) (int, error) {
	n, err := w.log.Write(p)
	if line := w.log.LastLine(); container.Pulling(line) && time.Since(w.shown) > 2*time.Second {
		w.shown = time.Now()
		w.show("pulling the image: " + line)
	}
	return n, err
}

// contain returns the child that runs ch in the runtime's image, and its container.
func (c check) contain(ch child) (child, *container.Handle) {
	r := *c.Image
	r.Argv, r.Env, r.Scratch, r.Stdin = ch.argv, r.Env.With(ch.env), c.scratch, ch.stdin != nil
	delete(r.Env, workerMark)
	command := r.Command()
	ch.argv, ch.env = command.Argv, command.Env
	return ch, r.Handle(c.Env)
}

// imageNeeds returns what it takes to run the image.
func (c check) imageNeeds() []need {
	needs := []need{{"the container engine", cmp.Or(c.Image.Program, string(c.Image.Engine)), running, "install it, or correct `container`"}}
	if filepath.IsAbs(c.Image.Image) {
		needs = append(needs, need{"the image", c.Image.Image, reading, "correct `image`"})
	}
	for _, m := range c.Image.Mounts {
		needs = append(needs, need{"a mount", m.Source, reading, "correct `mounts`"})
	}
	return needs
}
