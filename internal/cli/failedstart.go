package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/paths"
)

const failedLogsKept = 100

// explain tells of a failed start to someone who will have no daemon left to ask.
func (p *private) explain(failed startError) error {
	text, name := describeFailure(failed.worker), failed.worker.ID
	id := fleet.WorkerID{Model: name[:strings.LastIndexByte(name, '/')], Replica: replicaOf(failed.worker)}
	log, err := p.client.Log(context.Background(), fleet.LogQuery{Worker: id, Attempt: failed.attempt(), Lines: 1})
	if err != nil {
		return errors.New(text)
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
	kept, err := keepLog(log.Path, store)
	if err != nil {
		return fmt.Errorf("%s\nIts log could not be kept: %w", text, err)
	}
	return fmt.Errorf("%s\nIts whole log is in %s", text, kept)
}

func keepLog(path, store string) (string, error) {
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
