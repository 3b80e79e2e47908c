package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"launcherd/internal/events"
	"launcherd/internal/fleet"
	"launcherd/launcher"
)

const maxStarts = 20

// history is what has happened on the node.
type history struct {
	events []events.Entry
	err    error
	starts []start // the latest that failed, newest first
}

// A start is an attempt that never became ready.
type start struct {
	name string
	argv []string
	log  []byte
	err  error // why there is no log
}

// readHistory takes the events from the state folder, unless a daemon has told them.
func readHistory(stateDir string, told []events.Entry) history {
	h := history{events: told}
	if told == nil {
		if h.events, h.err = events.Stored(filepath.Join(stateDir, "events.json")); errors.Is(h.err, fs.ErrNotExist) {
			h.err = nil
		}
	}
	for _, a := range failedStarts(h.events) {
		s := start{name: fmt.Sprintf("%s, attempt %d", a.Worker, a.Number)}
		s.argv, s.log, s.err = launcher.UnservedLog(stateDir, a)
		h.starts = append(h.starts, s)
	}
	return h
}

// failedStarts goes by the daemon's word. A record alone proves nothing: on a full disk, one that has served may not say so.
func failedStarts(entries []events.Entry) (attempts []fleet.Attempt) {
	for _, e := range slices.Backward(entries) {
		served := func(other events.Entry) bool {
			return other.Kind == "ready" && other.Worker == e.Worker && other.Attempt == e.Attempt
		}
		if e.Kind != "failed" || len(attempts) == maxStarts || slices.ContainsFunc(entries, served) {
			continue
		}
		if a := (fleet.Attempt{Worker: fleet.ParseWorkerID(e.Worker), Number: e.Attempt}); !slices.Contains(attempts, a) {
			attempts = append(attempts, a)
		}
	}
	return attempts
}
