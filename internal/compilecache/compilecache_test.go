package compilecache

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

// job returns a cache as a job has it at its start.
func job(t *testing.T, store, model string) *Cache {
	t.Helper()
	c := New(filepath.Join(t.TempDir(), "cache"), store, []fleet.Model{{Source: model}})
	expect.OK(t, c.Restore())
	return c
}

func (c *Cache) write(t *testing.T, name, text string) {
	t.Helper()
	expect.OK(t, os.MkdirAll(filepath.Dir(filepath.Join(c.dir, name)), 0o700))
	expect.OK(t, os.WriteFile(filepath.Join(c.dir, name), []byte(text), 0o700))
}

func (c *Cache) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(c.dir, name))
	return string(text)
}

func later() time.Time { return time.Now().Add(time.Hour) }

func TestTheNextJobOfAModelFindsItsKernelsInItsOwnFolder(t *testing.T) {
	store := t.TempDir()
	first := job(t, store, "m")
	first.write(t, "triton/H/k.cubin", "code in "+first.dir)
	first.write(t, "triton/H/__grp__k.json", `{"child_paths": {"k.cubin": "`+first.dir+`/triton/H/k.cubin"}}`)
	expect.OK(t, first.Save(later()))

	next := job(t, store, "m")
	if list := next.read("triton/H/__grp__k.json"); !strings.Contains(list, `"`+next.dir+`/triton/H/k.cubin"`) {
		t.Errorf("Triton's list is %s", list)
	}
	if code := next.read("triton/H/k.cubin"); code != "code in "+first.dir {
		t.Errorf("the kernel is %q", code)
	}
	if other := job(t, store, "other"); survey(other.dir).files > 0 {
		t.Error("another model's job has copied it")
	}
}

func TestNothingIsSavedUnchangedOrWhileItIsBeingWritten(t *testing.T) {
	store := t.TempDir()
	first := job(t, store, "m")
	first.write(t, "graph", "half")
	expect.OK(t, first.Save(time.Now().Add(-time.Hour)))
	if text := job(t, store, "m").read("graph"); text != "" {
		t.Errorf("%q was saved", text)
	}
	expect.OK(t, first.Save(later()))

	next := job(t, store, "m")
	next.Discard()
	next.write(t, "graph.lock", "")
	expect.OK(t, next.Save(later()))
	if _, err := os.Stat(next.archive); err == nil {
		t.Error("a job that compiled nothing has saved")
	}
}

func TestC6JobsThatSaveAtOnceLeaveOneWholeCopy(t *testing.T) {
	store := t.TempDir()
	var jobs []*Cache
	for i := range 4 {
		c := job(t, store, "m")
		c.write(t, "a", strings.Repeat(fmt.Sprint(i), 1<<21))
		c.write(t, "b", c.read("a"))
		jobs = append(jobs, c)
	}
	var saving sync.WaitGroup
	for _, c := range jobs {
		saving.Go(func() {
			if err := c.Save(later()); err != nil {
				t.Error(err)
			}
		})
	}
	saving.Wait()
	if next := job(t, store, "m"); len(next.read("a")) != 1<<21 || next.read("a") != next.read("b") {
		t.Error("the copy is a mixture")
	}
}

func TestADamagedArchiveGivesAColdStartAndIsReplaced(t *testing.T) {
	store := t.TempDir()
	first := job(t, store, "m")
	first.write(t, "graph", strings.Repeat("x", 10000))
	expect.OK(t, first.Save(later()))
	expect.OK(t, os.Truncate(first.archive, 5000))

	next := New(filepath.Join(t.TempDir(), "cache"), store, []fleet.Model{{Source: "m"}})
	if err := next.Restore(); err == nil || next.read("graph") != "" {
		t.Fatalf("got %d bytes and %v", len(next.read("graph")), err)
	}
	next.write(t, "graph", "anew")
	expect.OK(t, next.Save(later()))
	if text := job(t, store, "m").read("graph"); text != "anew" {
		t.Errorf("the next job finds %.20q", text)
	}
}

func TestSavingRemovesWhatNoJobUses(t *testing.T) {
	store := t.TempDir()
	for name, age := range map[string]time.Duration{"old.tar": 2 * keepFor, "used.tar": keepFor / 2, ".killed": 2 * time.Hour, ".saving": 0} {
		expect.OK(t, os.WriteFile(filepath.Join(store, name), nil, 0o600))
		expect.OK(t, os.Chtimes(filepath.Join(store, name), time.Time{}, time.Now().Add(-age)))
	}
	c := job(t, store, "m")
	c.write(t, "graph", "x")
	expect.OK(t, c.Save(later()))
	left, _ := filepath.Glob(filepath.Join(store, "*"))
	if want := []string{filepath.Join(store, ".saving"), c.archive, filepath.Join(store, "used.tar")}; !slices.Equal(left, want) {
		t.Errorf("left %v, want %v", left, want)
	}
}

func TestACacheThatTheUserHasPlacedIsLeftThere(t *testing.T) {
	t.Setenv("VLLM_CACHE_ROOT", "/scratch")
	t.Setenv("TRITON_CACHE_DIR", "")
	if env := strings.Join(job(t, t.TempDir(), "m").Env(), " "); strings.Contains(env, "VLLM_CACHE_ROOT") || !strings.Contains(env, "TRITON_CACHE_DIR") {
		t.Errorf("the variables are %s", env)
	}
}
