package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/google/renameio/v2"
)

// A Record says how a simulator was started. It is written to PID.json in the
// folder ENGINESIM_RECORD at the start, and again on becoming ready.
type Record struct {
	PID       int
	Args      []string // without the program's name
	Env       map[string]string
	Dir       string
	OpenFiles int   // the soft limit that it inherited
	Children  []int // child and grandchild, under the fault "children"
	Started   time.Time
	Ready     time.Time // zero until then
}

// A Request is one line of PID.requests, beside the Record: an inference request
// as it arrived. Those that launcherd makes itself go to PID.proofs instead.
type Request struct {
	Path   string // with any query
	Header http.Header
	Body   string // bytes that are not UTF-8 read as U+FFFD
}

// A nil recorder records nothing.
type recorder struct {
	record Record
	path   string

	requests, proofs *os.File
}

func newRecorder(dir string, args []string, children []int) (*recorder, error) {
	if dir == "" {
		return nil, nil
	}
	rec := Record{PID: os.Getpid(), Args: args, Env: map[string]string{}, Children: children, Started: time.Now()}
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		rec.Env[name] = value
	}
	var err error
	if rec.Dir, err = os.Getwd(); err != nil {
		return nil, err
	}
	if rec.OpenFiles, err = inheritedOpenFiles(); err != nil && !errors.Is(err, os.ErrNotExist) { // an image may have no shell to ask
		return nil, fmt.Errorf("cannot read the open-file limit: %w", err)
	}
	stem := filepath.Join(dir, strconv.Itoa(rec.PID))
	r := &recorder{record: rec, path: stem + ".json"}
	for suffix, file := range map[string]**os.File{".requests": &r.requests, ".proofs": &r.proofs} {
		if *file, err = os.OpenFile(stem+suffix, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
			return nil, fmt.Errorf("cannot use ENGINESIM_RECORD: %w", err)
		}
	}
	return r, r.save()
}

// inheritedOpenFiles asks a child, because Go raises its own limit at start-up
// and restores the original only for children.
func inheritedOpenFiles() (int, error) {
	out, err := exec.Command("/bin/sh", "-c", "ulimit -Sn").Output()
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(out)))
}

func (r *recorder) save() error {
	data, err := json.Marshal(r.record)
	if err != nil {
		return err
	}
	return renameio.WriteFile(r.path, data, 0o600, renameio.WithTempDir(filepath.Dir(r.path)))
}

func (r *recorder) ready() error {
	if r == nil {
		return nil
	}
	r.record.Ready = time.Now()
	return r.save()
}

func (r *recorder) request(req *http.Request, body []byte) error {
	if r == nil {
		return nil
	}
	file := r.requests
	if strings.HasPrefix(req.Header.Get("X-Request-Id"), "launcherd-proof-") {
		file = r.proofs
	}
	return json.NewEncoder(file).Encode(Request{req.URL.RequestURI(), req.Header, string(body)})
}
