package front

import (
	"fmt"
	"sync"
	"syscall"
	"time"

	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/gateway"
)

// This file is a front's beginning and its end.

// Prepare opens c's sockets, and accepts nothing on them yet. Serve or Abandon must follow, also after an error.
func (f *Front) Prepare(c *config.Config) (err error) {
	if f.Control.sockets, err = f.inherited.open(fleet.Address{Network: "unix", Addr: c.ControlSocket}); err != nil {
		return fmt.Errorf("cannot open the control socket %w; choose another `control_socket`", err)
	}
	f.first, err = f.prepare(c, f.inherited)
	return err
}

// Abandon removes the sockets that Prepare has made, and leaves the inherited ones to another daemon.
func (f *Front) Abandon() {
	f.Control.sockets.without(f.inherited).remove()
	f.first.sockets.without(f.inherited).remove()
}

// Serve puts the gateway on the sockets that have been prepared, and closes the inherited ones that are not among them.
func (f *Front) Serve() {
	stale := f.inherited.without(f.Control.sockets).without(f.first.sockets)
	stale.forget(f.service)
	for name, l := range stale {
		if f.Control.sockets[name] == nil && f.first.sockets[name] == nil { // or the file is a new socket's
			l.Unlink()
		}
	}
	stale.close()
	clear(f.service.Sockets) // they are no longer the manager's to clear up

	f.Control.sockets.store(f.service, f.log)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.commit(f.first)
}

// Listeners returns every socket, by the name under which a successor inherits it.
func (f *Front) Listeners() map[string]syscall.Conn {
	f.mu.Lock()
	defer f.mu.Unlock()
	all := map[string]syscall.Conn{}
	for _, set := range []sockets{f.Control.sockets, f.sockets} {
		for name, l := range set {
			all[name] = l
		}
	}
	return all
}

// Retire leaves every socket to the successor that has it too.
func (f *Front) Retire() {
	f.Control.sockets.close()
	<-f.atEveryDoor((*gateway.Door).Retire)
}

// Answered is closed once a retired front has answered every request that it took on.
func (f *Front) Answered() <-chan struct{} { return f.atEveryDoor((*gateway.Door).AwaitAnswers) }

// Empty is closed once a retired front has no client left.
func (f *Front) Empty() <-chan struct{} { return f.atEveryDoor((*gateway.Door).AwaitEmpty) }

// atEveryDoor calls do for all doors at once. The channel is closed when every call has returned.
func (f *Front) atEveryDoor(do func(*gateway.Door)) <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	var calls sync.WaitGroup
	for _, door := range f.doors {
		calls.Go(func() { do(door) })
	}
	done := make(chan struct{})
	go func() {
		calls.Wait()
		close(done)
	}()
	return done
}

// Close gives up the gateway's addresses for good, so that new clients are refused.
func (f *Front) Close() {
	<-f.atEveryDoor((*gateway.Door).Retire)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	f.sockets.forget(f.service)
	f.sockets.remove()
}

// Drain stops accepting requests and lets the accepted ones end. When time is
// up, those that still wait are refused, and the others are cut off.
func (f *Front) Drain(timeUp <-chan struct{}, refuseWaiters func()) {
	drained := f.atEveryDoor((*gateway.Door).Shutdown)
	select {
	case <-drained:
	case <-timeUp:
	}
	refuseWaiters()
	select {
	case <-drained:
	case <-time.After(250 * time.Millisecond): // for the refusals to be written
	}
	<-f.atEveryDoor((*gateway.Door).Close)
}
