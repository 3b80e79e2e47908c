package workload

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"

	"launcherd/internal/batch/rows"
)

// A sweep keeps a file's rows in memory.
const (
	maxRows  = 1_000_000
	maxBytes = 1 << 30
)

// ReadRequests reads JSON Lines of chat or completion bodies, bare or in OpenAI's batch format.
func ReadRequests(path string, seed uint64) (Workload, error) {
	w, err := read(Spec{Kind: Requests, File: path, Seed: seed}, rows.Read([]string{path}, nil), request)
	if errors.Is(err, rows.ErrTable) {
		err = fmt.Errorf("%s is not JSON Lines; a table of lengths goes after --trace", path)
	}
	return w, err
}

func read(s Spec, source iter.Seq2[rows.Row, error], parse func(rows.Row) (Request, error)) (Workload, error) {
	w, sum, size := Workload{Spec: s}, sha256.New(), 0
	for row, err := range source {
		if err != nil {
			return w, err
		}
		if size += len(row.JSON); size > maxBytes || len(w.rows) == maxRows {
			return w, row.Errorf("a sweep takes at most %d rows and %d GiB; give it a sample of the file", maxRows, maxBytes>>30)
		}
		r, err := parse(row)
		if err != nil {
			return w, row.Errorf("%w", err)
		}
		r.Place = row.String()
		w.rows = append(w.rows, r)
		fmt.Fprintln(sum, r.Path, string(r.Body), r.Input, r.Output, r.blocks)
	}
	if len(w.rows) == 0 {
		return w, fmt.Errorf("%s has no rows", s.File)
	}
	w.Rows, w.SHA256 = len(w.rows), fmt.Sprintf("%x", sum.Sum(nil))
	return w, nil
}

func request(row rows.Row) (Request, error) {
	body := rows.Members(row.JSON)
	if inner := body.Get("body"); inner.IsObject() {
		body = rows.Members(inner.Raw)
	}
	r := Request{Body: json.RawMessage(body.String())}
	switch {
	case body.Get("messages").IsArray():
		r.Path = "/v1/chat/completions"
	case body.Get("prompt").Exists():
		r.Path = completions
	default:
		return r, fmt.Errorf(`a request needs a list of "messages" or a "prompt", and this has %.200s; a file of lengths goes after --trace`, listed(body))
	}
	return r, nil
}

func listed(o rows.Object) string {
	if len(o) == 0 {
		return "no fields"
	}
	return strings.Join(o.Names(), ", ")
}
