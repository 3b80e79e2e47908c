package change

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"launcherd/internal/config"
)

// keptJobs is how many changes can still be asked about.
const keptJobs = 256

// A job is one change. Its Report belongs to the controller's lock.
type job struct {
	Report
	to      *config.Config
	atStart bool // the daemon has started on it, so that its refusal is also its undoing
	cancel  context.CancelFunc

	// What it found when it took over, for a rollback that fails to put back.
	history history
	notice  Standing
}

// Report returns a recent change, or the zero Report for one that an earlier daemon began.
func (c *Controller) Report(id string) Report {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.jobs, func(j *job) bool { return j.ID == id }); i >= 0 {
		return c.jobs[i].Report
	}
	return Report{}
}

func (c *Controller) underWay() bool {
	return slices.ContainsFunc(c.jobs, func(j *job) bool { return !j.State.Ended() })
}

// begin sets a job going. The caller holds the lock.
func (c *Controller) begin(j *job) (Report, error) {
	if c.life.Err() != nil {
		return Report{}, errors.New("launcherd is stopping or being reloaded")
	}
	var ctx context.Context
	ctx, j.cancel = context.WithCancel(c.life)
	j.ID, j.State, j.Same = rand.Text(), Checking, j.to.Same(c.current) && !c.underWay() && !j.atStart
	c.supersede(j, func(old *job) bool { return old.State == Checking && !old.atStart })
	if c.jobs = append(c.jobs, j); len(c.jobs) > keptJobs {
		i := slices.IndexFunc(c.jobs, func(old *job) bool { return old.State.Ended() })
		c.jobs = slices.Delete(c.jobs, i, i+1)
	}
	c.running.Go(func() {
		defer j.cancel()
		c.carryOut(ctx, j)
	})
	return j.Report, nil
}

// supersede ends some of the jobs that came before j. Each leaves the node as it is.
func (c *Controller) supersede(j *job, which func(*job) bool) {
	for _, old := range c.jobs {
		if old == j {
			return
		} else if !old.State.Ended() && which(old) {
			old.State, old.By = Superseded, j.ID
			old.cancel()
		}
	}
}

// step changes the controller for a job, and reports false, changing nothing, if the job has been called off.
func (c *Controller) step(ctx context.Context, change func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	change()
	return true
}

// carryOut checks a change beside the one that is under way, which goes on unless this one passes.
func (c *Controller) carryOut(ctx context.Context, j *job) {
	var err error
	if !j.Rollback { // what has served needs no checks, and may be needed at once
		err = c.workers.Vet(ctx, j.to.Models, func(step string) { c.step(ctx, func() { j.Step = step }) })
	}
	if err != nil && !j.atStart {
		c.step(ctx, func() { c.refuse(&j.Report, err) })
		return
	}
	var good *config.Config
	c.step(ctx, func() {
		if good = c.history.good; err == nil {
			err = c.takeOver(j)
		}
	})
	if ctx.Err() != nil {
		return
	}
	c.turn.Lock()
	defer c.turn.Unlock()
	if err == nil {
		err = c.workers.Try(ctx, good.Models, j.to.Models)
	}
	if err == nil {
		c.step(ctx, func() { c.succeed(j) })
	} else {
		c.undo(ctx, j, good, err)
	}
}

func (c *Controller) refuse(r *Report, err error) {
	r.blame(err)
	r.State, c.history.fruitless = Refused, true
	c.remember()
	c.record("refused", true, "the configuration is not applied: %v", err)
}

// takeOver puts all of a job's configuration but its models in force, and ends the jobs before it.
func (c *Controller) takeOver(j *job) (err error) {
	access := c.current.Access
	if !j.Rollback {
		access, err = config.LoadAccess(j.to.Path) // again, since a key may have been withdrawn during a download
	}
	if err == nil {
		err = c.enforce(j.to, access.Keys)
	}
	if err == nil {
		c.supersede(j, func(*job) bool { return true })
		j.State, j.Step = Changing, ""
		c.commit(j)
	} else if !j.atStart {
		c.refuse(&j.Report, err)
		j.cancel()
	}
	return err
}

// commit stores where a job is heading, so that a daemon that follows a reload or a
// crash keeps the workers that are loading for it. What a rollback returns to is good already.
func (c *Controller) commit(j *job) {
	defer c.remember()
	if !j.Rollback {
		c.history.trial = c.current
		return
	}
	j.history, j.notice = c.history, c.notice
	c.history.fruitless = true // unless this goes further than calling a change off
	c.history, c.notice = c.history.proved(c.current), Standing{}
	if files, err := config.Load(c.current.Path); err == nil && !files.Same(c.current) {
		c.reject(files, "`launcherctl rollback` has taken them back")
	}
}

func (c *Controller) succeed(j *job) {
	if j.State = Done; j.Rollback {
		c.record("rolled-back", false, "the earlier configuration is in force again")
		return
	}
	c.history, c.notice = c.history.proved(c.current), Standing{}
	c.remember()
	if !j.Same {
		c.record("applied", false, "the configuration is applied")
	}
}

func (c *Controller) reject(files *config.Config, why string) {
	c.history.rejected, c.history.why = files, why
	c.notice = Standing{Notice: rejectedNotice, Cause: why}
}

// undo goes back to the last good configuration. The rejection is stored first,
// so that a daemon that follows a crash finishes the undoing.
func (c *Controller) undo(ctx context.Context, j *job, good *config.Config, cause error) {
	var err error
	goesOn := c.step(ctx, func() {
		j.blame(cause)
		if j.State = Undoing; j.Rollback {
			c.history, c.notice = j.history, j.notice
		} else {
			c.history.fruitless = true
			c.reject(j.to, cause.Error())
		}
		c.history.trial = nil
		c.remember()
		c.record("undone", true, "the change is being undone: %v", cause)
		err = c.enforce(good, c.current.Access.Keys)
	})
	if !goesOn {
		return
	}
	err = errors.Join(err, c.workers.Restore(ctx, good.Models))
	c.step(ctx, func() {
		if j.State = Undone; err != nil {
			j.UndoError = err.Error()
		}
	})
}
