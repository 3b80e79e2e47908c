// Package events keeps the node's recent history, across restarts of the daemon.
package events

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"sync"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/stored"
)

const (
	version = 1

	// Kept is how many events the log holds.
	Kept = 1000

	// Listed requests are the bulk of the log, so a crash lists only its oldest,
	// and once there are too many in all, the oldest crashes lose their lists.
	requestsPerEvent = 1024
	requestsKept     = 8 * requestsPerEvent
)

// An Entry is an event with its place in the log.
type Entry struct {
	Seq int64 `json:"seq"`
	fleet.Event
}

// A Log holds the latest events. It is safe for concurrent use, and adding to it never waits for the disk.
type Log struct {
	path   string
	logger *slog.Logger
	dirty  chan struct{}
	saved  chan struct{}

	mu      sync.Mutex
	entries []Entry
	closed  bool
}

// Open returns the log that is stored at path. Each new event also goes to logger.
func Open(path string, logger *slog.Logger) *Log {
	entries, err := stored.Read[[]Entry](path, version)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		logger.Warn("beginning the event log anew", "error", err)
	}
	l := &Log{path: path, logger: logger, entries: entries, dirty: make(chan struct{}, 1), saved: make(chan struct{})}
	go l.save()
	return l
}

// Record adds an event, as of now.
func (l *Log) Record(e fleet.Event) {
	e.Time, e.InFlight = time.Now(), len(e.Requests)
	e.Requests = slices.Clone(e.Requests[:min(len(e.Requests), requestsPerEvent)])
	l.print(e)

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	entry := Entry{1, e}
	if n := len(l.entries); n > 0 {
		entry.Seq = l.entries[n-1].Seq + 1
	}
	l.entries = trim(append(l.entries, entry))
	select {
	case l.dirty <- struct{}{}:
	default:
	}
}

func trim(entries []Entry) []Entry {
	entries = entries[max(0, len(entries)-Kept):]
	requests := 0
	for i := range slices.Backward(entries) {
		if requests += len(entries[i].Requests); requests > requestsKept {
			entries[i].Requests = nil
		}
	}
	return entries
}

func (l *Log) print(e fleet.Event) {
	level, attrs := slog.LevelInfo, []any{"event", e.Kind}
	if e.Trouble {
		level = slog.LevelWarn
	}
	if e.Model != "" {
		attrs = append(attrs, "model", e.Model)
	}
	if e.Worker != "" {
		attrs = append(attrs, "worker", e.Worker, "attempt", e.Attempt)
	}
	if e.Line != "" {
		attrs = append(attrs, "engine", e.Line)
	}
	if e.InFlight > 0 {
		attrs = append(attrs, "in_flight", e.InFlight)
	}
	l.logger.Log(context.Background(), level, e.Message, attrs...)
}

// After returns the entries that follow the one numbered seq.
func (l *Log) After(seq int64) []Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.entries, func(e Entry) bool { return e.Seq > seq })
	if i < 0 {
		return []Entry{}
	}
	return slices.Clone(l.entries[i:])
}

func (l *Log) save() {
	defer close(l.saved)
	failing := false
	for range l.dirty {
		err := stored.Write(l.path, version, l.After(0))
		if err != nil && !failing {
			l.logger.Warn("cannot save the event log, which is tried again with each event", "error", err)
		}
		failing = err != nil
	}
}

// Close returns once every event is on disk. Later ones go only to the logger.
func (l *Log) Close() {
	l.mu.Lock()
	if !l.closed {
		l.closed = true
		close(l.dirty)
	}
	l.mu.Unlock()
	<-l.saved
}
