package daemon

import "context"

// takeChanges lets the configuration change, at a signal or an operator's call, until ctx ends.
func (d *daemon) takeChanges(ctx context.Context) {
	defer d.changes.Close()
	for {
		select {
		case <-d.Apply:
			if _, err := d.changes.Apply(); err != nil { // the outcome is an event
				d.Log.Warn("ignoring SIGHUP", "reason", err)
			}
		case <-ctx.Done():
			return
		}
	}
}
