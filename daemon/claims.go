package daemon

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// claimState takes the state folder for this daemon alone.
func claimState(dir string) (*flock.Flock, error) {
	// Others may pass through the folder, since the control socket can lie in it.
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, fmt.Errorf("cannot make the state folder: %w; set `state_dir` to one that you can write", err)
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return nil, fmt.Errorf("cannot lock the state folder: %w; set `state_dir` to one that you can write", err)
	} else if !locked {
		return nil, fmt.Errorf("another launcherd uses %s: stop it, or give this one its own `state_dir`", dir)
	}
	return lock, nil
}
