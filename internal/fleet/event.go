package fleet

import (
	"encoding/json"
	"time"
)

// An Event is something that happened to the node, worded for its operator.
type Event struct {
	Time     time.Time `json:"time"`
	Kind     string    `json:"kind"`
	Model    string    `json:"model,omitempty"`
	Worker   string    `json:"worker,omitempty"`
	Attempt  int       `json:"attempt,omitempty"`
	Message  string    `json:"message"`
	Line     string    `json:"line,omitempty"`      // the engine's own words
	InFlight int       `json:"in_flight,omitempty"` // at a crash
	Requests []Request `json:"requests,omitempty"`  // the oldest of those
	Trouble  bool      `json:"trouble,omitempty"`

	Observation json.RawMessage `json:"observation,omitempty"` // that a tuning policy went by
}

// A LogQuery asks for part of a worker's log: its last Lines or, if that is zero, all after From.
type LogQuery struct {
	Worker  WorkerID `json:"worker"`
	Attempt int      `json:"attempt"` // zero for the latest
	Lines   uint     `json:"lines"`
	From    int64    `json:"from"`
}

// A Log is part of one attempt's output.
type Log struct {
	Attempt  int    `json:"attempt"`  // zero if the worker has never run
	Attempts []int  `json:"attempts"` // those that are kept
	Path     string `json:"path"`
	Text     []byte `json:"text"`
	Next     int64  `json:"next"` // the From that continues it
}
