// Package batch puts files of rows through a model, each row exactly once however
// often the run is cut off.
//
// The output is its own record of progress. A Job is surveyed, which checks and
// indexes its input; its output is opened, which ticks off the rows that are there;
// and the rest are sent. There is no journal that could disagree with the output.
package batch

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"launcherd/internal/batch/rows"
)

const (
	maxRows     = 500_000_000
	maxModels   = 100
	maxProblems = 10 // that are told of at once
)

// A Job is what a user has asked for.
type Job struct {
	Inputs []string
	Output string
	Form   Form

	Shard     Shard
	Limit     int  // of the shard's rows, only the first so many; zero for all
	MaxFailed int  // rows that a complete output may lack
	Overwrite bool // start afresh, whatever the output holds
}

// A Shard is every Count'th row, starting with the one numbered Index. The zero Shard is all rows.
type Shard struct{ Index, Count int }

// ParseShard reads "I/N".
func ParseShard(text string) (Shard, error) {
	before, after, _ := strings.Cut(text, "/")
	index, err1 := strconv.Atoi(strings.TrimSpace(before))
	count, err2 := strconv.Atoi(strings.TrimSpace(after))
	switch {
	case err1 != nil || err2 != nil || count < 1:
		return Shard{}, fmt.Errorf("%q is not I/N, as in 0/4", text)
	case index < 0 || index >= count:
		return Shard{}, fmt.Errorf("shards count from 0, so %d of them go from 0/%[1]d to %d/%[1]d, as with --array=0-%[2]d", count, count-1)
	}
	return Shard{index, count}, nil
}

func (s Shard) String() string { return fmt.Sprintf("%d/%d", s.Index, max(s.Count, 1)) }

func (s Shard) has(row int) bool { return row%max(s.Count, 1) == s.Index }

// size returns how many of the first n rows are the shard's.
func (s Shard) size(n int) int {
	if n <= s.Index {
		return 0
	}
	return (n-s.Index-1)/max(s.Count, 1) + 1
}

// A Refusal says why a job cannot begin as it was given. Nothing has been sent or changed.
type Refusal struct{ error }

func refusef(format string, args ...any) error { return Refusal{fmt.Errorf(format, args...)} }

// A Survey is a job whose input has been read through and found sound.
type Survey struct {
	Job
	Models []string // the names that its requests ask for; "" where one names none
	Empty  []string // the inputs that have no rows

	rows   int // in all shards
	digest string
	index  *index
}

// Survey checks every row of every shard, so that a mistake costs seconds and not GPU hours.
func (j Job) Survey(ctx context.Context, show func(string)) (*Survey, error) {
	s := &Survey{Job: j, Empty: slices.Clone(j.Inputs), index: new(index)}
	var problems []error
	input, file := j.read(), ""
	for row, err := range input.all(ctx) {
		if row.File != file {
			file = row.File
			s.Empty = slices.DeleteFunc(s.Empty, func(name string) bool { return name == file })
		}
		if err == nil {
			err = s.add(row)
		}
		if err != nil {
			if problems = append(problems, err); len(problems) == maxProblems {
				break
			}
		} else if s.rows%10_000 == 0 {
			show(fmt.Sprintf("checking the input: %s rows", humanize.Comma(int64(s.rows))))
		}
	}
	if s.index.sort(); len(problems) == 0 {
		problems = s.duplicates(ctx)
	}
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case len(problems) == maxProblems:
		return nil, refusef("nothing was sent; these are the input's first %d faults:\n%w", maxProblems, errors.Join(problems...))
	case len(problems) > 0:
		return nil, refusef("nothing was sent, because of the input:\n%w", errors.Join(problems...))
	}
	s.digest = input.digest()
	slices.Sort(s.Models)
	return s, nil
}

func (s *Survey) add(row rows.Row) error {
	if s.rows == maxRows {
		return row.Errorf("a batch has at most %s rows; split the input", humanize.Comma(maxRows))
	}
	fields := rows.Members(row.JSON)
	model, err := s.Form.check(fields)
	if err != nil {
		return row.Errorf("%w", err)
	}
	if !slices.Contains(s.Models, model) {
		if len(s.Models) == maxModels {
			return row.Errorf("a batch asks for at most %d models", maxModels)
		}
		s.Models = append(s.Models, strings.Clone(model))
	}
	s.index.add(keyOf(s.Form.id(fields), row.JSON), s.rows)
	s.rows++
	return nil
}

// duplicates names the ids that are used twice. The index has only their hashes, so the input is read again.
func (s *Survey) duplicates(ctx context.Context) (problems []error) {
	repeated := s.index.repeatedIDs(maxProblems)
	if len(repeated) == 0 {
		return nil
	}
	firsts := map[key]rows.Place{}
	for row, err := range s.read().all(ctx) {
		if err != nil {
			return append(problems, err)
		}
		id := s.Form.id(rows.Members(row.JSON))
		k := keyOf(id, row.JSON)
		if first, seen := firsts[k]; seen {
			problems = append(problems, row.Errorf("the id %.100q is also that of %s; %s", id, first, s.Form.idAdvice()))
		} else if slices.Contains(repeated, k) {
			firsts[k] = row.Place
		}
		if len(problems) == maxProblems {
			break
		}
	}
	return problems
}

// A reading is one pass over a job's input.
type reading struct {
	rows iter.Seq2[rows.Row, error]
	hash hash.Hash
}

func (j Job) read() reading { return reading{rows.Read(j.Inputs, j.Form.fields()), sha256.New()} }

// all ends early, with no error, if ctx does.
func (r reading) all(ctx context.Context) iter.Seq2[rows.Row, error] {
	return func(yield func(rows.Row, error) bool) {
		for row, err := range r.rows {
			_, _ = io.WriteString(r.hash, row.JSON)
			if ctx.Err() != nil || !yield(row, err) {
				return
			}
		}
	}
}

// digest stands for the rows that were read, whatever their files' names, encodings or compression.
func (r reading) digest() string { return hex.EncodeToString(r.hash.Sum(nil)) }
