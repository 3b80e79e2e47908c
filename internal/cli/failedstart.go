package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/paths"
)

const failedLogsKept = 100

// explain tells of a failed start to someone who will have no daemon left to ask.
func (p *private) explain(failed startError) error {
	return errors.New(describeFailure(failed.worker) + keepLog(p.logPath(fleet.ParseWorkerID(failed.worker.ID), failed.attempt()), "Its whole log"))
}

// logPath returns that of an attempt, or "" if the launcher cannot tell.
func (p *private) logPath(worker fleet.WorkerID, attempt int) string {
	log, _ := p.client.Log(context.Background(), fleet.LogQuery{Worker: worker, Attempt: attempt, Lines: 1})
	return log.Path
}

// keepLog copies a log out of the job's folder, and returns a line to add that says where.
func keepLog(path, subject string) string {
	if path == "" {
		return ""
	}
	// The user's own folder can be read from the login node too.
	store := filepath.Join(paths.UserState(), "failed-starts")
	if os.MkdirAll(store, 0o700) != nil {
		store = os.TempDir()
	} else if logs, err := os.ReadDir(store); err == nil {
		for _, old := range logs[:max(0, len(logs)+1-failedLogsKept)] {
			os.Remove(filepath.Join(store, old.Name()))
		}
	}
	kept, err := copyLog(path, store)
	if err != nil {
		return "\n" + subject + " could not be kept: " + err.Error()
	}
	return "\n" + subject + " is in " + kept
}

func copyLog(path, store string) (string, error) {
	log, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	kept, err := os.CreateTemp(store, time.Now().UTC().Format("20060102T150405Z-*.log"))
	if err != nil {
		return "", err
	}
	_, err = kept.Write(log)
	return kept.Name(), cmp.Or(err, kept.Close())
}
