package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"syscall"
	"time"

	"launcherd/internal/api"
	"launcherd/internal/fleet"
	"launcherd/internal/front"
	"launcherd/internal/overlap"
	"launcherd/internal/systemd"
	"launcherd/internal/version"
	"launcherd/launcher"
)

const (
	// crossing is how long after a hand-over a SIGTERM may be one that systemd sent before it knew of the successor.
	crossing = time.Second

	// lastRequests is how long a daemon with no successor and no workers of its own holds up its restart.
	lastRequests = 10 * time.Second
)

// A reload asks for a hand-over, and takes the outcome.
type reload chan<- handedOver

// handedOver is how a hand-over ended. It may have both a successor and an error: see rescue.
type handedOver struct {
	successor *systemd.Successor
	released  bool // the workers are no longer this daemon's
	err       error
}

// reload is the control call. The hand-over itself is made in Run, so that it cannot cross a shutdown.
func (d *daemon) reload(ending <-chan struct{}) (api.Reloaded, error) {
	if !d.Service.Present() {
		return api.Reloaded{}, errors.New("this launcherd is not a systemd service, so it cannot hand over to another; `launcherctl apply` takes up a changed configuration")
	}
	outcome := make(chan handedOver, 1)
	select {
	case d.reloads <- outcome:
	case <-ending:
		return api.Reloaded{}, errors.New("launcherd is shutting down")
	}
	h := <-outcome
	if h.err != nil {
		return api.Reloaded{}, h.err
	}
	return api.Reloaded{PID: h.successor.PID, PreviousPID: os.Getpid()}, nil
}

// takeOver is a successor's way to the state folder.
func (d *daemon) takeOver(p *systemd.Predecessor) error {
	if p.StateDir != d.Config.StateDir {
		return fmt.Errorf("`state_dir` has changed from %s, where the workers' records are; change it back, or use `systemctl restart launcherd`, which loads the models anew", p.StateDir)
	}
	if err := d.prepare(); err != nil {
		return err
	}
	if err := launcher.CanAdopt(p.StateDir); err != nil {
		return fmt.Errorf("%w; `systemctl restart launcherd` starts it, but loads the models anew", err)
	}
	if err := p.AwaitRelease(); err != nil {
		return err
	}
	return d.claim()
}

// handOver starts the program that is now on disk, and gives it the workers and the listeners.
func (d *daemon) handOver(ctx context.Context) (h handedOver) {
	d.Service.Reloading()
	d.Log.Info("reloading", "program", d.Program)
	next, err := d.Service.Prepare(ctx, d.Program, systemd.Offer{StateDir: d.Config.StateDir}, d.front.Listeners())
	if err == nil {
		if err = d.others.StepDown(); err != nil {
			next.Abandon()
		}
	}
	if err != nil {
		d.events.Record(fleet.Event{Kind: "reload-failed", Message: "the new launcherd cannot start: " + err.Error(), Trouble: true})
		d.Service.Ready()
		return handedOver{err: fmt.Errorf("the new launcherd cannot start, so the old one goes on serving:\n%w", err)}
	}

	// From here to the successor's answer, requests are served on routes that no longer change.
	d.leave()
	if h.released, h.err = true, next.Release(); h.err != nil {
		next, h.err = d.rescue(h.err)
		d.Log.Error(h.err.Error())
	}
	h.successor = next
	d.api.Retire()
	d.front.Retire()
	_ = d.others.Publish(d.report()) // now, for a `status` that follows at once; publishReports tries again
	return h
}

// rescue hands over to this daemon's own program, which is known to start. That
// is the only way back once the workers have been released.
func (d *daemon) rescue(why error) (*systemd.Successor, error) {
	next, err := d.Service.Prepare(context.Background(), self, systemd.Offer{StateDir: d.Config.StateDir, Rescue: true}, d.front.Listeners())
	if err == nil {
		err = next.Release()
	}
	if err != nil {
		return nil, fmt.Errorf("the new launcherd failed as it took over: %w\nThe old one cannot start again either: %w\nThe workers go on running, for the daemon that systemd starts next", why, err)
	}
	return next, fmt.Errorf("the new launcherd failed as it took over, so version %s goes on serving:\n%w", version.Number, why)
}

// leave gives up the workers, their metrics ports and the state folder.
func (d *daemon) leave() {
	d.stopParts()
	d.launcher.Leave()
	d.traffic.Monitor.ClosePorts()
	d.events.Close()
	d.state.Close()
}

// linger is the life of a daemon that has handed over. It ends with the last
// connection, or sooner if this daemon or the service is told to stop.
func (d *daemon) linger(ctx context.Context, successor *systemd.Successor) {
	d.Log.Info("handed over; finishing requests", "successor", successor.PID)
	reporting := make(chan struct{})
	go func() {
		defer close(reporting)
		d.publishReports(d.front.Answered())
	}()

	select {
	case <-ctx.Done():
		successor.Signal(syscall.SIGTERM)
		defer successor.Wait(2 * drainLimit) // systemd may take this process's end for the service's
		defer d.others.Withdraw()            // or each would wait for the other
	case <-time.After(crossing):
	}
	empty, limit := d.front.Empty(), time.After(front.LingerLimit)
	patience := drainLimit
	for tick, over := time.Tick(overlap.Every), false; !over; {
		select {
		case <-tick:
			over = d.others.Stopping()
		case <-ctx.Done():
			over = true
		case <-empty:
			over = true
		case <-limit:
			over, patience = true, 0
		}
	}
	timeUp, cancel := d.within(patience)
	defer cancel()
	d.front.Drain(timeUp.Done(), d.traffic.RefuseAll)
	<-reporting
}

// publishReports keeps the gauges of the daemon in charge exact until this one's last request has been answered.
func (d *daemon) publishReports(answered <-chan struct{}) {
	defer d.others.Finish()
	var published overlap.Report
	for tick := time.Tick(overlap.Every); ; {
		select {
		case <-answered:
			return
		case <-tick:
			if r := d.report(); !reflect.DeepEqual(r, published) && d.others.Publish(r) == nil {
				published = r
			}
		}
	}
}

func (d *daemon) report() overlap.Report {
	r := overlap.Report{}
	for _, m := range d.launcher.State().Models {
		r.Add(m.Model.Name, d.traffic.Usage(m.Model.Name))
	}
	return r
}
