// Package compilecache carries what engines compile from one job to the next.
//
// Compilers that share a folder over NFS corrupt it, so each job works on a local
// copy. Between jobs a copy is one archive: that is quick on a network disk, and
// a rename replaces it whole however many jobs save at once.
package compilecache

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"launcherd/internal/fleet"
)

const (
	version = 1
	maxSize = 8 << 30
	keepFor = 30 * 24 * time.Hour // after the last use
)

// folders holds each cache's folder by the variable that names it. FlashInfer
// is not among them: it would build everything again in a new place.
var folders = map[string]string{
	"VLLM_CACHE_ROOT": "vllm", "TRITON_CACHE_DIR": "triton", "TORCHINDUCTOR_CACHE_DIR": "inductor", "CUDA_CACHE_PATH": "cuda",
}

// A Cache is one job's copy. It is not safe for concurrent use.
type Cache struct {
	dir, archive string
	saved        contents
}

// New returns the cache of some models, which is worked on in dir and saved in store.
func New(dir, store string, models []fleet.Model) *Cache {
	// The compilers have keys of their own, so this one only keeps a job from copying what it has no use for.
	key := sha256.New()
	for _, m := range models {
		fmt.Fprintf(key, "%q %v %q %q %q %v %d\n", m.Runtime.Command, m.Runtime.Container, m.Source, m.Args, m.Speculative, m.Parallel, m.Rank.Index)
	}
	return &Cache{dir: dir, archive: filepath.Join(store, fmt.Sprintf("%x.v%d.tar", key.Sum(nil)[:12], version))}
}

// Env returns the entries that lead the compilers to the copy, but for those that the user has set.
func (c *Cache) Env() (env []string) {
	for name, folder := range folders {
		if os.Getenv(name) == "" {
			env = append(env, name+"="+filepath.Join(c.dir, folder))
		}
	}
	return env
}

// Restore fills the copy with what an earlier job saved. After an error the copy is empty, and can be used.
func (c *Cache) Restore() error {
	err := unpack(c.archive, c.dir)
	switch {
	case err == nil:
		_ = os.Chtimes(c.archive, time.Now(), time.Now())
		c.saved = survey(c.dir)
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return nil
	}
	return errors.Join(fmt.Errorf("cannot read the compile cache %s, so this start is cold: %w", c.archive, err), os.RemoveAll(c.dir))
}

// Save stores the copy if it has changed, unless that was after quietSince, when a file may be half written.
func (c *Cache) Save(quietSince time.Time) error {
	now := survey(c.dir)
	if now == c.saved || now.files == 0 || now.changed.After(quietSince) {
		return nil
	}
	c.saved = now // a full disk is reported once
	if now.size > maxSize {
		c.Discard()
		return fmt.Errorf("the compile cache has grown beyond %d GiB, so the next job begins it anew", maxSize>>30)
	}
	prune(filepath.Dir(c.archive))
	if err := pack(c.dir, c.archive); err != nil {
		return fmt.Errorf("cannot save the compile cache for the next job: %w; XDG_CACHE_HOME chooses another place", err)
	}
	return nil
}

// Discard removes what was saved, so that a cache which breaks a start does so only once.
func (c *Cache) Discard() { os.Remove(c.archive) }

// contents is enough of a folder to tell that it has changed.
type contents struct {
	files   int
	size    int64
	changed time.Time
}

func survey(dir string) (c contents) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || !worthKeeping(entry) {
			return nil //nolint:nilerr // a compiler has just removed it
		}
		if info, err := entry.Info(); err == nil {
			c.files, c.size = c.files+1, c.size+info.Size()
			if info.ModTime().After(c.changed) {
				c.changed = info.ModTime()
			}
		}
		return nil
	})
	return c
}

// worthKeeping leaves out locks, which even a start that compiles nothing renews.
func worthKeeping(entry fs.DirEntry) bool {
	return entry.Type().IsRegular() && filepath.Ext(entry.Name()) != ".lock"
}

// prune removes archives that no job uses any more, and the halves that killed jobs left.
func prune(store string) {
	entries, _ := os.ReadDir(store)
	for _, entry := range entries {
		limit := keepFor
		if entry.Name()[0] == '.' {
			limit = time.Hour
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > limit {
			os.Remove(filepath.Join(store, entry.Name()))
		}
	}
}
