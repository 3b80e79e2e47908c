package launcher

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/plan"
	"launcherd/launcher/internal/record"
	"launcherd/launcher/internal/revision"
	"launcherd/launcher/internal/site"
)

// This file is what an attempt loads from the hub and leaves in shared memory. It runs outside the loop.

// environment returns all the variables of an attempt that is about to start.
func (l *Launcher) environment(ctx context.Context, w *worker, m fleet.Model, launch site.Launch) fleet.Env {
	env := l.host.Inherited.With(launch.Env)
	if m.Role == fleet.Frontend { // it loads no weights
		return env
	}
	offline := revision.Offline(ctx, m, launch.Command, env)
	if offline != nil && ctx.Err() == nil {
		l.tell(w, fleet.Event{Kind: "offline", Message: "starts from the cache alone, since the model hub does not answer for it"})
	}
	return l.host.Inherited.With(launch.OnHost(offline).Env)
}

// noteRevision returns the commit of the weights that a ready attempt has loaded, and keeps its model there.
func (l *Launcher) noteRevision(w *worker, m fleet.Model, r record.Record) string {
	spec, err := r.Spec()
	if err != nil || m.Role == fleet.Frontend || spec.Digest != plan.Digest(m) { // it was adopted, and its model has changed since
		return ""
	}
	commit, err := l.host.Revisions.Record(m, fleet.Command{Argv: spec.Argv, Dir: spec.Dir}, l.host.Env(m))
	if err != nil {
		l.tell(w, fleet.Event{Kind: "revision", Message: "had trouble recording the revision of its weights: " + err.Error(), Trouble: true})
	}
	return commit
}

func (l *Launcher) noteSharedMemory(w *worker, shared fleet.SharedMemory) {
	size := func(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
	if shared.Freed > 0 {
		l.tell(w, fleet.Event{Kind: "shared-memory", Message: fmt.Sprintf("left %s in /dev/shm, which has been freed", size(shared.Freed))})
	}
	if shared.Left > 0 {
		l.tell(w, fleet.Event{Kind: "shared-memory", Trouble: true, Message: fmt.Sprintf(
			"may have left %s in /dev/shm, in files that could be another program's: remove those that `fuser /dev/shm/*` shows no user of", size(shared.Left))})
	}
}
