package batch

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"launcherd/internal/batch/rows"
	"launcherd/internal/stored"
)

// The files beside an output have its name and one of these.
const (
	identitySuffix = ".batch"
	errorsSuffix   = ".errors"
	cutSuffix      = ".cut"
	doneSuffix     = ".done"
)

// Unfinished reports whether path is the output of a batch that is not complete.
func Unfinished(path string) bool { return exists(path+identitySuffix) && !exists(path+doneSuffix) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// A Run is a job that holds the lock on its output, and knows which rows are there.
type Run struct {
	*Survey
	models   []Choice
	out      *os.File
	answered set
	errors   notes
	cut      notes
	summary  Summary
	broken   error // a write has failed, and another would follow half a line
}

// Open takes up the job's output where an earlier run left it.
func (s *Survey) Open(ctx context.Context, models []Choice, show func(string)) (*Run, error) {
	if err := s.checkOutput(); err != nil {
		return nil, err
	}
	out, err := openLocked(s.Output)
	if err != nil {
		return nil, err
	}
	r := &Run{Survey: s, models: models, out: out, errors: notes{path: s.Output + errorsSuffix}, cut: notes{path: s.Output + cutSuffix}}
	id := identity{Rows: s.rows, Input: s.digest, Shard: s.Shard.String()}
	for _, choice := range models {
		id.Models = append(id.Models, choice.Meaning)
	}
	slices.Sort(id.Models)
	id.Models = slices.Compact(id.Models)
	s.Form.describe(&id)
	if err := r.resume(ctx, id, show); err != nil {
		out.Close()
		return nil, err
	}
	s.index = nil
	return r, nil
}

func (j Job) checkOutput() error {
	if ext := strings.ToLower(filepath.Ext(j.Output)); slices.Contains([]string{".csv", ".tsv", ".gz"}, ext) {
		return refusef("the output is plain JSON Lines, so that it can be resumed; name it .jsonl and not %s", ext)
	}
	if info, err := os.Stat(j.Output); j.Output == "-" || err == nil && !info.Mode().IsRegular() {
		return refusef("the output has to be a file, so that it can be resumed, and %s is not", j.Output)
	}
	for _, suffix := range []string{"", identitySuffix, errorsSuffix, cutSuffix, doneSuffix} {
		written, _ := os.Stat(j.Output + suffix)
		for _, input := range j.Inputs {
			if read, _ := os.Stat(input); os.SameFile(read, written) {
				return refusef("%s is an input, and this batch would write to it; name another output", input)
			}
		}
	}
	return nil
}

// openLocked locks the output itself, so that no lock file is left and every path to it counts.
func openLocked(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, fmt.Errorf("cannot make the output's folder: %w", err)
	}
	out, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, fmt.Errorf("cannot write the output: %w", err)
	}
	if err = unix.Flock(int(out.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		return out, nil
	}
	out.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("another batch is writing %s; wait for it, or give each its own output", path)
	}
	return nil, fmt.Errorf("cannot lock %s against a second writer: %w; put it on a file system that has flock", path, err)
}

func (r *Run) resume(ctx context.Context, id identity, show func(string)) error {
	info, err := r.out.Stat()
	if err != nil {
		return err
	}
	if r.Overwrite || info.Size() == 0 {
		return r.begin(id)
	}
	const advice = "name another output, or add --overwrite to start afresh"
	switch was, err := stored.Read[identity](r.Output+identitySuffix, formatVersion); {
	case errors.Is(err, fs.ErrNotExist):
		return refusef("%s exists, with no %[1]s%s to say that it is this batch's; %s", r.Output, identitySuffix, advice)
	case err != nil:
		return refusef("%w; %s", err, advice)
	case id.differences(was) != "":
		return refusef("%s was made with %s; %s", r.Output, id.differences(was), advice)
	}
	whole, err := r.tickOff(ctx, show)
	if err != nil {
		return err
	}
	if whole < info.Size() {
		if err := r.out.Truncate(whole); err != nil {
			return err
		}
	}
	if r.Shard.size(r.rows)-r.answered.size > r.MaxFailed {
		if err := remove(r.Output + doneSuffix); err != nil {
			return err
		}
	}
	err = r.cut.keep(&r.answered)
	r.summary.Resumed, r.summary.Cut = r.answered.size, r.cut.count
	return err
}

// begin takes its steps in such an order that a run killed after any of them has left no answer under the wrong identity.
func (r *Run) begin(id identity) error {
	for _, suffix := range []string{doneSuffix, cutSuffix, errorsSuffix} {
		if err := remove(r.Output + suffix); err != nil {
			return err
		}
	}
	if err := errors.Join(r.out.Truncate(0), r.out.Sync()); err != nil {
		return err
	}
	return stored.Write(r.Output+identitySuffix, formatVersion, id)
}

// tickOff notes the rows that the output answers, and returns its length without a half-written last line.
func (r *Run) tickOff(ctx context.Context, show func(string)) (whole int64, err error) {
	r.index.keep(r.Shard)
	var damage error
	lines, place := wholeLines(r.out), rows.Place{File: r.Output}
	for ctx.Err() == nil && lines.Scan() {
		if place.Line++; place.Line%10_000 == 0 {
			show(fmt.Sprintf("reading %s: %s rows", r.Output, humanize.Comma(int64(place.Line))))
		}
		switch line := bytes.TrimSpace(lines.Bytes()); {
		case len(line) == 0:
		case damage != nil:
			return 0, Refusal{damage}
		case !json.Valid(line):
			damage = place.Errorf("this line is damaged; delete it, and its row is sent again")
		case !r.index.claim(r.Form.recognise(string(line)), &r.answered):
			return 0, Refusal{place.Errorf("this line answers no row of the input, or one that is answered above; delete it")}
		}
		if damage == nil {
			whole += int64(len(lines.Bytes()))
		}
	}
	if err := lines.Err(); err != nil {
		return 0, fmt.Errorf("cannot read %s: %w", r.Output, err)
	}
	return whole, context.Cause(ctx)
}

// wholeLines scans the lines that have their ending, with it.
func wholeLines(file io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(file)
	lines.Buffer(make([]byte, 1<<20), 2*(rows.MaxSize+maxReply))
	lines.Split(func(data []byte, _ bool) (int, []byte, error) {
		if end := bytes.IndexByte(data, '\n') + 1; end > 0 {
			return end, data[:end], nil
		}
		return 0, nil, nil
	})
	return lines
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
