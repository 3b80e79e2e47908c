// Package change takes a running node from one configuration to another: all of
// it or, if a new worker cannot prove itself, none of it. It remembers the last
// good configuration, for undoing a change and for a start on broken files.
//
// Keys stand apart. They are always the last that were read from the files, so
// that no undoing brings back one that has been withdrawn.
package change

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"

	"launcherd/internal/config"
	"launcherd/internal/fleet"
)

// Workers is the launcher, as a change needs it.
type Workers interface {
	Vet(ctx context.Context, models []fleet.Model, progress func(string)) error
	Try(ctx context.Context, good, models []fleet.Model) error
	Restore(ctx context.Context, models []fleet.Model) error
}

// Traffic is all else that a configuration is for.
type Traffic interface {
	// Configure takes up all of c apart from its models, or none of it.
	Configure(c *config.Config) error
	Record(fleet.Event)
}

// A Controller carries out one node's changes.
type Controller struct {
	traffic Traffic
	workers Workers
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	turn    sync.Mutex // held by the one change that may touch the node

	mu      sync.Mutex
	history history
	current *config.Config // in force: the good one, or one that is on trial
	notice  Standing
	jobs    []*job // the latest, oldest first
}

// New returns the controller of a daemon that has started on first, and owns its state folder.
func New(first *config.Config, t Traffic) *Controller {
	c := &Controller{traffic: t, current: first, history: history{good: first}}
	c.life, c.end = context.WithCancel(context.Background())
	if first.Path == "" {
		return c
	}
	h, err := readHistory(first.Path, first.StateDir)
	if err != nil {
		c.record("configuration", true, "%v; the one in force takes its place", err)
	}
	if h.good == nil || h.good.Same(first) {
		h.good, h.trial = first, nil
	}
	c.history = h
	c.remember()
	if files, err := config.Load(first.Path); err != nil {
		c.notice, c.history.fruitless = Standing{Notice: brokenNotice, Cause: err.Error()}, true
	} else if h.rejects(files) && !files.Same(first) {
		c.notice = Standing{Notice: rejectedNotice, Cause: h.why}
	}
	if c.notice.Notice != "" {
		c.record("configuration", true, "%s\n%s", c.notice.Notice, c.notice.Cause)
	}
	return c
}

// Vetted returns the models that the last daemon was running, or changing its workers to.
func (c *Controller) Vetted() *[]fleet.Model {
	c.mu.Lock()
	defer c.mu.Unlock()
	return &cmp.Or(c.history.trial, c.history.good).Models
}

// Start gives the controller its workers. If the files were edited while no
// daemon ran, that is a change like any other, which begins now.
func (c *Controller) Start(w Workers) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.workers = w; c.current != c.history.good {
		_, _ = c.begin(&job{to: c.current, atStart: true}) // which fails only once closed
	}
}

// Run applies the files at each signal, until ctx ends. It then abandons any
// change where it stands, for the next daemon to take up.
func (c *Controller) Run(ctx context.Context, signals <-chan os.Signal, log *slog.Logger) {
	for ctx.Err() == nil {
		select {
		case <-signals:
			if _, err := c.Apply(); err != nil { // the outcome is an event
				log.Warn("ignoring SIGHUP", "reason", err)
			}
		case <-ctx.Done():
		}
	}
	c.mu.Lock()
	c.end()
	c.mu.Unlock()
	c.running.Wait()
}

var errNoFiles = errors.New("this launcherd was started without a configuration file of its own, so it keeps what it has")

// Apply begins to bring the node into line with its files.
func (c *Controller) Apply() (Report, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current.Path == "" {
		return Report{}, errNoFiles
	}
	files, err := config.Load(c.current.Path)
	if err == nil {
		err = needsNewDaemon(c.current, files)
	}
	if err != nil {
		var r Report
		c.refuse(&r, err)
		return r, nil
	}
	return c.begin(&job{to: files, Report: Report{Warnings: files.Warnings}})
}

// needsNewDaemon names a setting that a process takes up only when it starts.
func needsNewDaemon(old, next *config.Config) error {
	const mend = "run `launcherctl reload` under systemd, and otherwise restart launcherd"
	switch {
	case old.StateDir != next.StateDir || old.ControlSocket != next.ControlSocket:
		return errors.New("`state_dir` or `control_socket` has changed: restart launcherd")
	case old.Metrics != next.Metrics:
		return errors.New("[metrics] has changed: " + mend)
	case old.Topology != next.Topology:
		return errors.New("`devices.topology` has changed: " + mend)
	case old.Sysfs != next.Sysfs:
		return errors.New("`devices.sysfs` has changed: " + mend)
	}
	return nil
}

// Rollback begins to take back the change that is under way, or else the last one.
// If that came to nothing, it takes force to go back beyond it.
func (c *Controller) Rollback(force bool) (_ Report, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	target := c.history.good
	if !c.underWay() {
		if target, err = c.history.earlier(force); err != nil {
			return Report{}, err
		}
	}
	return c.begin(&job{to: target, Report: Report{Rollback: true}})
}

// ReloadKeys takes up the keys that the files have now, whatever else is wrong with them.
func (c *Controller) ReloadKeys() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current.Path == "" {
		return errNoFiles
	}
	access, err := config.LoadAccess(c.current.Path)
	if err != nil {
		return err
	}
	return c.enforce(c.current, access.Keys)
}

// enforce puts all of a configuration but its models in force. The caller holds the lock.
func (c *Controller) enforce(next *config.Config, keys []fleet.Key) error {
	next, err := next.WithKeys(keys)
	if err != nil {
		return err
	}
	next.StateDir, next.ControlSocket = c.current.StateDir, c.current.ControlSocket
	next.Metrics, next.Topology, next.Sysfs = c.current.Metrics, c.current.Topology, c.current.Sysfs
	if err := c.traffic.Configure(next); err != nil {
		return err
	}
	c.current = next
	c.remember()
	return nil
}

// remember stores the history, with the keys that are in force. A full disk does not hold up a change.
func (c *Controller) remember() {
	if err := c.history.write(c.current); err != nil {
		c.record("configuration", true, "cannot store the last good configuration: %v", err)
	}
}

// Standing says how the configuration stands. It does not look at the files.
func (c *Controller) Standing() Standing {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.notice
	s.Path, s.Changing = c.current.Path, c.underWay()
	return s
}

// Outdated reports whether the files have changes, apart from keys, that nobody has tried to apply.
func (c *Controller) Outdated() bool {
	c.mu.Lock()
	current, h, quiet := c.current, c.history, c.underWay() || c.notice.Notice == brokenNotice
	c.mu.Unlock()
	if current.Path == "" || quiet {
		return false
	}
	files, err := config.Load(current.Path)
	return err != nil || !files.Same(current) && !h.rejects(files)
}

func (c *Controller) record(kind string, trouble bool, format string, args ...any) {
	c.traffic.Record(fleet.Event{Kind: kind, Message: fmt.Sprintf(format, args...), Trouble: trouble})
}
