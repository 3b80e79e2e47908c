// Package install puts vLLM's own releases into named virtual environments.
//
// A runtime is whole or absent: DIR/NAME/bin/vllm appears only once it works, and
// the runtime that it replaces is untouched until then.
package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"launcherd/internal/fleet"
)

// A Result is the outcome of a request.
type Result struct {
	Runtime
	Changed bool   `json:"changed"`        // false if it was there already
	Note    string `json:"note,omitempty"` // what the operator should know about this release
}

// Install makes the runtime that req asks for, to suit the node, unless it is
// there already. It tells progress of each step as that begins.
func Install(ctx context.Context, req Request, node fleet.Inventory, progress func(string)) (Result, error) {
	if err := req.Check(); err != nil {
		return Result{}, err
	}
	result, err := install(ctx, req, node, progress)
	if err != nil {
		return Result{}, fmt.Errorf("cannot install runtime %q: %w", req.Name, err)
	}
	return result, nil
}

func install(ctx context.Context, req Request, node fleet.Inventory, progress func(string)) (Result, error) {
	c, err := choose(req, node)
	if err != nil {
		return Result{}, err
	}
	if req.Dir, err = filepath.Abs(req.Dir); err != nil {
		return Result{}, err
	}
	s, contents := slot{req.Dir, req.Name}, req.contents(c)

	// Look before locking too, since a repeat should need no right to write.
	if runtime, done, err := s.holds(contents, req.Replace); done || err != nil {
		return Result{Runtime: runtime, Note: c.note}, err
	}
	lock, err := s.lock(ctx, progress)
	if err != nil {
		return Result{}, err
	}
	defer lock.Close()
	if runtime, done, err := s.holds(contents, req.Replace); done || err != nil {
		return Result{Runtime: runtime, Note: c.note}, err
	}

	s.sweep()
	defer s.sweep()
	build, err := buildIn(ctx, s, req, c, progress)
	if err != nil {
		return Result{}, err
	}
	// Minutes have passed, in which a worker may have started.
	if _, _, err := s.holds(contents, req.Replace); err != nil {
		return Result{}, err
	}
	if err := s.publish(build, contents); err != nil {
		return Result{}, err
	}
	runtime, err := s.read()
	return Result{Runtime: runtime, Changed: true, Note: c.note}, err
}

// holds reports whether the slot has the wanted runtime. It fails if the slot has
// something else, which must stay.
func (s slot) holds(wanted Contents, replace bool) (Runtime, bool, error) {
	have, err := s.read()
	switch {
	case err == nil && have.flags() == wanted.flags():
		return have, true, nil
	case err == nil && !replace:
		return Runtime{}, false, fmt.Errorf("it exists with %s, and this asks for %s: choose another name, or add --replace", have.flags(), wanted.flags())
	case errors.Is(err, errForeign), err != nil && !errors.Is(err, fs.ErrNotExist) && !replace:
		return Runtime{}, false, err
	}
	return Runtime{}, false, checkIdle(s.link())
}
