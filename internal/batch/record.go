package batch

import (
	"errors"
	"fmt"
	"time"

	"launcherd/internal/batch/rows"
	"launcherd/internal/stored"
)

// A Summary is the state of an output after a run.
type Summary struct {
	Output   string `json:"output"`
	Complete bool   `json:"complete"`

	Rows      int `json:"rows"`      // in the shard
	Answered  int `json:"answered"`  // in the output
	Resumed   int `json:"resumed"`   // of those, the ones that were there already
	Cut       int `json:"cut"`       // of those, the ones that ended at the length limit
	Failed    int `json:"failed"`    // in the error file
	Remaining int `json:"remaining"` // neither answered nor failed

	CutFile    string `json:"cut_file,omitempty"`
	ErrorFile  string `json:"error_file,omitempty"`
	FirstError string `json:"first_error,omitempty"`

	// These are of this run alone.
	PromptTokens     int64   `json:"prompt_tokens"`
	CompletionTokens int64   `json:"completion_tokens"`
	Seconds          float64 `json:"seconds"`
}

// Progress is how far a run has come.
type Progress struct {
	Done, Total int // Done includes failed rows, and those of earlier runs
	Failed      int
	PerSecond   float64
	Waiting     string // why the model does not serve just now
}

// Left returns the time that the other rows will take, if that can be told yet.
func (p Progress) Left() (time.Duration, bool) {
	if p.PerSecond == 0 {
		return 0, false
	}
	return time.Duration(min(float64(p.Total-p.Done)/p.PerSecond, 1e9)) * time.Second, true
}

func (s *sender) progress(waiting string) Progress {
	settled := s.answered.size - s.summary.Resumed + s.errors.count
	p := Progress{Done: s.wantedRows() - s.todo + settled, Total: s.wantedRows(), Failed: s.errors.count, Waiting: waiting}
	if s.serving > 0 {
		p.PerSecond = float64(settled) / s.serving.Seconds()
	}
	return p
}

// wanted reports whether a row is the shard's and within the limit.
func (s *Survey) wanted(row int) bool {
	return row < s.rows && s.Shard.has(row) && (s.Limit == 0 || s.Shard.size(row) < s.Limit)
}

func (s *Survey) wantedRows() int {
	if s.Limit == 0 {
		return s.Shard.size(s.rows)
	}
	return min(s.Limit, s.Shard.size(s.rows))
}

// Pending returns how many rows Send would send. An output that is complete
// despite failed rows has none, so that what later stages have read stays as it is.
func (r *Run) Pending() (count int) {
	if exists(r.Output + doneSuffix) {
		return 0
	}
	for row := range r.rows {
		if r.wanted(row) && !r.answered.has(row) {
			count++
		}
	}
	return count
}

// record writes an answer with one call, so that a kill can tear only the last line.
func (r *Run) record(result result, line string) error {
	if r.broken != nil {
		return r.broken
	}
	cut := result.cut()
	if cut {
		if r.broken = r.cut.add(result.task, r.Form.label(result.task)); r.broken != nil {
			return r.broken
		}
	}
	if _, r.broken = r.out.WriteString(line + "\n"); r.broken != nil {
		return r.broken
	}
	if r.answered.add(result.number); cut {
		r.summary.Cut++
	}
	prompt, completion := result.tokens()
	r.summary.PromptTokens += prompt
	r.summary.CompletionTokens += completion
	return nil
}

func (r *Run) recordFailure(result result) error {
	if r.summary.FirstError == "" {
		r.summary.FirstError = fmt.Sprintf("%s: %.500s", result.Place, result.message())
	}
	details := fmt.Sprintf(`{"error":{"code":%s,"message":%s},"response":%s,"input":%s}`,
		rows.Quote(result.code()), rows.Quote(result.message()), result.object(), result.JSON)
	return r.errors.add(result.task, append(r.Form.label(result.task), rows.Members(details)...))
}

// Close releases the output. If the run has gone to its end, and no more rows
// lack an answer than may fail, it first marks the output as complete.
func (r *Run) Close(ended bool) (Summary, error) {
	defer r.out.Close()
	s := r.summary
	s.Output, s.Rows, s.Answered, s.Failed = r.Output, r.Shard.size(r.rows), r.answered.size, r.errors.count
	marked := exists(r.Output + doneSuffix)
	if marked {
		s.Failed = s.Rows - s.Answered
	}
	if s.Remaining = s.Rows - s.Answered - s.Failed; s.Failed > 0 {
		s.ErrorFile = r.errors.path
	}
	if s.Cut > 0 {
		s.CutFile = r.cut.path
	}
	if err := errors.Join(r.out.Sync(), r.errors.close(), r.cut.close()); err != nil {
		return s, err
	}
	if s.Complete = ended && s.Remaining == 0 && s.Failed <= r.MaxFailed; !s.Complete || marked {
		return s, nil
	}
	err := stored.Write(r.Output+doneSuffix, formatVersion, s)
	s.Complete = err == nil
	return s, err
}
