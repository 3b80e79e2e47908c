// Package accesslog keeps a line of JSON for each request in a file of bounded size.
//
// Whoever adds a line never waits for the disk. The file is opened anew for each
// batch of lines, so it may be moved or removed at any time, and several
// processes may share it.
package accesslog

import (
	"bytes"
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	maxWaiting = 8 << 20 // bytes of lines, beside the batch that is being written
	batchEvery = 100 * time.Millisecond
)

// A Log is one process's way to an access log. It is safe for concurrent use,
// and holds nothing that must be closed.
type Log struct {
	file    file
	dropped func(lines int)
	log     *slog.Logger
	failing bool // belongs to the one batch that is being written

	mu      sync.Mutex // guards what follows
	waiting []byte
	written chan struct{} // closed once nothing is left to write; nil while that is so
}

// Open returns the log at path, having seen that it can be written. It calls
// dropped for lines that find too many waiting, or that the disk refuses.
func Open(path string, dropped func(lines int), log *slog.Logger) (*Log, error) {
	l := &Log{file: file{path, maxSize}, dropped: dropped, log: log}
	f, _, err := l.file.open()
	if err != nil {
		return nil, err
	}
	return l, f.Close()
}

// Add has e written soon.
func (l *Log) Add(e *Entry) {
	line := e.line()
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting)+len(line) > maxWaiting {
		l.dropped(1)
		return
	}
	l.waiting = append(l.waiting, line...)
	if l.written == nil {
		l.written = make(chan struct{})
		time.AfterFunc(batchEvery, l.writeBatch)
	}
}

// Wait returns once no line is left to write, or ctx has ended.
func (l *Log) Wait(ctx context.Context) {
	l.mu.Lock()
	written := l.written
	l.mu.Unlock()
	if written != nil {
		select {
		case <-written:
		case <-ctx.Done():
		}
	}
}

func (l *Log) writeBatch() {
	l.mu.Lock()
	batch := l.waiting
	l.waiting = nil
	l.mu.Unlock()

	err := l.file.append(batch)
	if err != nil {
		l.dropped(bytes.Count(batch, []byte("\n")))
	}
	switch {
	case err != nil && !l.failing:
		l.log.Warn("cannot write the access log; its lines are dropped until that is mended", "error", err)
	case err == nil && l.failing:
		l.log.Info("the access log is written again")
	}
	l.failing = err != nil

	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) > 0 {
		time.AfterFunc(batchEvery, l.writeBatch)
		return
	}
	close(l.written)
	l.written = nil
}
