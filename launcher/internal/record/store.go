package record

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"launcherd/internal/fleet"
	"launcherd/internal/stored"
)

// keptAttempts is how many attempts of a worker stay on disk, with their logs.
const keptAttempts = 10

// A Store is the folder that holds every worker's records.
type Store struct{ Dir string }

var unsafeInName = regexp.MustCompile(`^\.|[^\w.-]`)

// WorkerDir returns the folder of a worker's attempts: "gemma.0", or for a
// model whose name is not a short file name, a likeness of it with a hash.
func (s Store) WorkerDir(id fleet.WorkerID) string {
	name := unsafeInName.ReplaceAllString(id.Model, "_")
	if name = name[:min(len(name), 64)]; name != id.Model {
		sum := sha256.Sum256([]byte(id.Model))
		name = fmt.Sprintf("%s+%x", name, sum[:6])
	}
	return filepath.Join(s.Dir, name+"."+strconv.Itoa(id.Replica))
}

// Record returns the record of an attempt, which need not exist.
func (s Store) Record(a fleet.Attempt) Record {
	return Record{filepath.Join(s.WorkerDir(a.Worker), strconv.Itoa(a.Number))}
}

// Attempts returns the numbers of a worker's attempts on disk, oldest first.
func (s Store) Attempts(id fleet.WorkerID) []int { return attemptsIn(s.WorkerDir(id)) }

func attemptsIn(dir string) []int {
	entries, _ := os.ReadDir(dir) // a worker that never ran has no folder
	var numbers []int
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// Next returns the attempt that would follow a worker's last.
func (s Store) Next(id fleet.WorkerID) fleet.Attempt {
	return fleet.Attempt{Worker: id, Number: slices.Max(append(s.Attempts(id), 0)) + 1}
}

// Create makes the record of a new attempt, and removes the worker's oldest.
func (s Store) Create(spec Spec) (Record, error) {
	r := s.Record(spec.Attempt)
	for _, n := range s.Attempts(spec.Attempt.Worker) {
		// One may serve on while successor after successor fails to start.
		if old := s.Record(fleet.Attempt{Worker: spec.Attempt.Worker, Number: n}); n <= spec.Attempt.Number-keptAttempts && !old.Running() {
			if err := os.RemoveAll(old.Dir); err != nil {
				return r, err
			}
		}
	}
	if err := os.MkdirAll(r.Dir, 0o750); err != nil {
		return r, err
	}
	return r, stored.Write(r.path("spec.json"), version, spec)
}

// CheckRoom reports why no record could be made now, as on a full disk.
func (s Store) CheckRoom() error {
	if err := os.MkdirAll(s.Dir, 0o750); err != nil {
		return err
	}
	trial := filepath.Join(s.Dir, ".room")
	defer os.Remove(trial)
	return os.WriteFile(trial, make([]byte, 64<<10), stored.Mode)
}

// All returns every record, each worker's oldest first.
func (s Store) All() ([]Record, error) {
	workers, err := os.ReadDir(s.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var records []Record
	for _, worker := range workers {
		dir := filepath.Join(s.Dir, worker.Name())
		for _, n := range attemptsIn(dir) {
			records = append(records, Record{filepath.Join(dir, strconv.Itoa(n))})
		}
	}
	return records, nil
}

// Running returns the specs of the attempts that run, as far as they can be read.
func (s Store) Running() (specs []Spec) {
	records, _ := s.All()
	for _, r := range records {
		if spec, err := r.Spec(); err == nil && r.Running() {
			specs = append(specs, spec)
		}
	}
	return specs
}
