package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"launcherd/internal/overlap"
)

// claimPatience is for a daemon that has just been killed, and is not quite gone.
const claimPatience = 5 * time.Second

// claim takes the state folder for this daemon alone.
func (d *daemon) claim() (err error) {
	dir := d.Config.StateDir
	// Others may pass through the folder, since the control socket can lie in it.
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return fmt.Errorf("cannot make the state folder: %w; set `state_dir` to one that you can write", err)
	}
	d.state = flock.New(filepath.Join(dir, "lock"))
	locked, err := d.state.TryLock()
	if !locked && err == nil && len(d.inherited) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), claimPatience)
		defer cancel()
		locked, err = d.state.TryLockContext(ctx, 20*time.Millisecond)
	}
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("cannot lock the state folder: %w; set `state_dir` to one that you can write", err)
	} else if !locked {
		return fmt.Errorf("another launcherd uses %s: stop it, or give this one its own `state_dir`", dir)
	}
	if d.others, err = overlap.Open(dir); err == nil {
		d.others.Sweep()
	}
	return err
}
