package overlap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// claimPatience is for a daemon that has just been killed, and is not quite gone.
const claimPatience = 5 * time.Second

// Claim takes a state folder for this daemon alone, until the result is closed. An heir,
// which has inherited another daemon's sockets, waits a little for that one to be gone.
func Claim(dir string, heir bool) (io.Closer, error) {
	// Others may pass through the folder, since the control socket can lie in it.
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, fmt.Errorf("cannot make the state folder: %w; set `state_dir` to one that you can write", err)
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	locked, err := lock.TryLock()
	if !locked && err == nil && heir {
		ctx, cancel := context.WithTimeout(context.Background(), claimPatience)
		defer cancel()
		locked, err = lock.TryLockContext(ctx, 20*time.Millisecond)
	}
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("cannot lock the state folder: %w; set `state_dir` to one that you can write", err)
	} else if !locked {
		return nil, fmt.Errorf("another launcherd uses %s: stop it, or give this one its own `state_dir`", dir)
	}
	return lock, nil
}
