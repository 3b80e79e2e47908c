package daemon

import (
	"context"
	"time"
)

const (
	// drainLimit is how long accepted requests may go on once the daemon is told to stop.
	drainLimit = time.Minute

	// stragglers is how long after the drain's end an earlier daemon is killed.
	stragglers = time.Second
)

// shutDown finishes the requests that any daemon has accepted, and stops every worker.
func (d *daemon) shutDown() error {
	d.Log.Info("shutting down")
	d.Service.Stopping()
	timeUp, cancel := d.within(drainLimit)
	defer cancel()
	overdue, kill := context.WithCancel(context.Background())
	defer kill()
	context.AfterFunc(timeUp, func() { time.AfterFunc(stragglers, kill) })
	alone := make(chan struct{})
	go func() {
		defer close(alone)
		d.others.Stop(overdue)
	}()

	d.front.Close()
	d.traffic.RefuseHopeless(d.launcher.State())
	d.front.Drain(timeUp.Done(), d.traffic.RefuseAll)
	<-alone
	d.stopParts()
	err := d.stopWorkers()
	d.front.Control.Close()
	return err
}

// retire is the end of a daemon that has released the workers.
func (d *daemon) retire(ctx context.Context, h handedOver) error {
	defer d.front.Control.Wait() // the caller of the reload is yet to be answered
	if h.successor != nil {
		d.linger(ctx, h.successor)
		return nil
	}
	timeUp, cancel := d.within(lastRequests)
	defer cancel()
	d.front.Drain(timeUp.Done(), d.traffic.RefuseAll)
	return h.err
}

// within returns a context that ends after a time, or at once if the daemon is hurried.
func (d *daemon) within(limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	go func() {
		select {
		case <-d.Hurry:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}
