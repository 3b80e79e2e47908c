package change

import (
	"errors"

	"launcherd/internal/config"
	"launcherd/internal/fleet"
)

// A State is how far a change has come.
type State string

// The states. A change ends in one of the last four.
const (
	Checking   State = "checking" // nothing that runs has been touched
	Changing   State = "changing"
	Undoing    State = "undoing"
	Done       State = "done"
	Refused    State = "refused" // while it was being checked
	Undone     State = "undone"
	Superseded State = "superseded"
)

// Ended reports whether a change in this state is over.
func (s State) Ended() bool { return s != Checking && s != Changing && s != Undoing }

// A Report is one apply or rollback, as its caller follows it.
type Report struct {
	ID       string `json:"id"`
	Rollback bool   `json:"rollback,omitempty"`
	State    State  `json:"state"`
	Step     string `json:"step,omitempty"` // of the checks
	Same     bool   `json:"same,omitempty"` // nothing but keys was to change
	By       string `json:"by,omitempty"`   // the change that has superseded it

	Error     string              `json:"error,omitempty"`
	Problems  config.Problems     `json:"problems,omitempty"` // where the files are at fault
	Failure   *fleet.StartFailure `json:"failure,omitempty"`  // where a worker is
	UndoError string              `json:"undo_error,omitempty"`
	Warnings  config.Problems     `json:"warnings,omitempty"`
}

func (r *Report) blame(err error) {
	r.Error = err.Error()
	r.Problems, _ = errors.AsType[config.Problems](err)
	r.Failure, _ = errors.AsType[*fleet.StartFailure](err)
}

// Standing is how the configuration in force stands to its files.
type Standing struct {
	Path     string `json:"path,omitempty"`
	Changing bool   `json:"changing,omitempty"`
	Notice   string `json:"notice,omitempty"` // why it is not theirs, if that is not for want of an apply
	Cause    string `json:"cause,omitempty"`  // may quote the files, so it is only for operators
}

// The notices.
const (
	brokenNotice   = "The configuration's files had errors when launcherd started, so the last good configuration serves. Mend them, and run `launcherctl apply`."
	rejectedNotice = "The configuration's files are not in force: the last good configuration serves, also after a restart, until `launcherctl apply`."
)
