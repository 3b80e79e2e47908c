package preflight

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"launcherd/internal/engine/container"
	"launcherd/internal/engine/dynamo"
	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

// trialLimit allows for vLLM's imports on a busy node with a cold network disk.
const trialLimit = 3 * time.Minute

var (
	errStarts  = errors.New("it starts in spite of an unknown flag")
	errSilence = fmt.Errorf("it gave no answer in %v", trialLimit)
)

// tryFlags has the runtime parse the worker's flags, and one more that makes it
// stop there. In case it does not stop, it is given no model, no device and no hub.
func (c check) tryFlags(ctx context.Context) error {
	c.progress("checking the flags")
	trial, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer time.AfterFunc(trialLimit, func() { stop(errSilence) }).Stop()

	noModel := filepath.Join(c.scratch, "no-model")
	log, exit, err := c.run(trial, child{
		argv:  append(c.serving(noModel), vllm.TrialFlag),
		env:   fleet.Env{"CUDA_VISIBLE_DEVICES": {}, "JAX_PLATFORMS": {Text: "cpu"}, "HF_HUB_OFFLINE": {Text: "1"}},
		watch: &startWatch{begun: func() { stop(errStarts) }},
	})
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, errStarts) || errors.Is(err, errSilence):
		c.progress("the runtime cannot check the flags: " + err.Error())
		return nil
	case err != nil:
		return fmt.Errorf("cannot run the runtime: %w", err)
	}

	complaint, parsed := vllm.JudgeTrial(log, exit)
	// Some of a container engine's failures are only warnings where it can go on, as Podman does without subordinate ids.
	if why, failed := container.Failure(log); c.Image != nil && failed && !parsed {
		return fmt.Errorf("%s\n  %s", why.Reason, why.Line)
	}
	switch {
	case complaint != nil && !strings.Contains(complaint.Line, noModel):
		return fmt.Errorf("%s\n  %s", complaint.Reason, complaint.Line)
	case complaint != nil || !parsed:
		c.progress("the runtime cannot check the flags: it does not answer as vLLM does")
	}
	return nil
}

// serving returns the worker's command with another model.
func (c check) serving(model string) []string {
	program, serve := c.Model.Runtime.Command, []string{"serve", model}
	if c.Model.Dynamo != nil {
		serve = dynamo.Serve(model)
	}
	return slices.Concat(program, serve, c.Command.Argv[len(program)+len(serve):])
}

// A startWatch reads a log, and calls begun once that shows an engine starting.
type startWatch struct {
	startup vllm.Startup
	begun   func()
}

func (w *startWatch) Write(p []byte) (int, error) {
	n, err := w.startup.Write(p)
	if w.startup.Begun() {
		w.begun()
	}
	return n, err
}
