package launcher

import (
	"fmt"
	"slices"
	"time"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/shim"
)

// This file is the two ways in which a launcher ends: it leaves its workers, or it stops them.

// stopLimit bounds a shutdown, which a process that is stuck in the driver could hold up for ever.
const stopLimit = shim.Grace + 20*time.Second

// Leave ends the loop and leaves every worker as it is, for another launcher to
// adopt. The routes stay as they are, and no worker is on its way any more.
func (l *Launcher) Leave() {
	l.post(func() {
		l.left = !l.wanted.Closing
		state := l.State()
		state.Models = slices.Clone(state.Models)
		for i := range state.Models {
			routes := &state.Models[i].Routes
			routes.Coming, routes.Reason = false, "launcherd has just been reloaded"
		}
		l.show(state)
	})
	<-l.done
	l.launching.Wait() // so that each has a record, and a lock that says whether it runs
}

func (l *Launcher) shutDown() error {
	l.wanted.Closing = true
	for i := range l.wanted.Models {
		l.wanted.Models[i].Stopped = true
	}
	for deadline := time.After(stopLimit); ; {
		l.settle()
		var alive []fleet.WorkerID
		for _, w := range l.sorted() {
			if w.Phase.Alive() {
				alive = append(alive, w.ID())
			}
		}
		if len(alive) == 0 {
			return nil
		}
		select {
		case event := <-l.events:
			event()
		case <-deadline:
			return fmt.Errorf("the processes of %v have outlived SIGKILL: they may be stuck in the driver, which only a reset or a reboot ends", alive)
		}
	}
}
