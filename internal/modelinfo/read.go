// Package modelinfo learns a model's shape and size from its files, so that a plan
// can be checked before an engine starts. It looks where the engine will look, and
// writes nothing.
package modelinfo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"launcherd/internal/fleet"
)

// A checkpoint is what has been found of a model's files.
type checkpoint struct {
	config  config
	weights int64 // their size as stored; zero if unknown
}

var repoName = regexp.MustCompile(`^\w[\w.-]*(/\w[\w.-]*)?$`)

// Read returns the shape of m, whose worker will have the environment env. It reads
// a local folder or the Hugging Face cache, and asks the hub, for 5 seconds at most,
// only for what the cache lacks.
//
// An error says why the files cannot be read yet. That need not stop a start: the
// engine may well be able to get them.
func Read(ctx context.Context, m fleet.Model, env fleet.Env) (fleet.Shape, error) {
	found, err := find(ctx, m, NewFiles(env, m.Dir))
	if err != nil {
		return fleet.Shape{}, fmt.Errorf("cannot read the files of %q: %w", m.Name, err)
	}
	return found.shape(m.Flags), nil
}

func find(ctx context.Context, m fleet.Model, f Files) (checkpoint, error) {
	if filepath.IsAbs(m.Source) {
		config, err := readConfig(m.Source)
		return checkpoint{config, weightsIn(m.Source)}, err
	}
	if !repoName.MatchString(m.Source) {
		return checkpoint{}, errors.New("its source is neither a folder nor a hub repository")
	}

	cached, err := inCache(m, f)
	if err != nil || cached.config != nil && cached.weights > 0 {
		return cached, err
	}
	asked, err := onHub(ctx, m, f)
	if err != nil && cached.config != nil {
		return cached, nil // most of a shape is better than none
	}
	if err != nil {
		return checkpoint{}, fmt.Errorf("%s is not in the cache at %s, and %w", m.Source, f.Cache(), err)
	}
	return asked, nil
}

// inCache looks in --download-dir as well as in the cache, since vLLM puts the
// weights in the first and config.json in the second.
func inCache(m fleet.Model, f Files) (checkpoint, error) {
	var found checkpoint
	for _, root := range []string{f.Path(m.Flags.DownloadDir), f.Cache()} {
		if root == "" {
			continue
		}
		dir := Snapshot(root, m.Source, resolve(Repository(root, m.Source), revision(m)))
		if found.weights == 0 {
			found.weights = weightsIn(dir)
		}
		switch config, err := readConfig(dir); {
		case err == nil:
			found.config = config
		case !errors.Is(err, os.ErrNotExist):
			return checkpoint{}, err
		}
	}
	return found, nil
}
