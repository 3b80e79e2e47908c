package install

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/fleet"
)

// A fixture is a machine whose tools are all testdata/fake-tool.sh.
type fixture struct {
	*testing.T
	fake string
	req  Request
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t, t.TempDir(), Request{Name: "default", Dir: filepath.Join(t.TempDir(), "my runtimes"), Target: Auto}}
	script, err := filepath.Abs("testdata/fake-tool.sh")
	f.must(err)
	for tool := range strings.FieldsSeq("tool python3 python3.10 python3.11 python3.12 python3.13 python3.14 gcc g++ bash") {
		f.must(os.Symlink(script, filepath.Join(f.fake, tool)))
	}
	t.Setenv("FAKE", f.fake)
	t.Setenv("PATH", f.fake+":"+os.Getenv("PATH"))
	for _, name := range []string{"UV_INDEX_URL", "UV_DEFAULT_INDEX"} {
		t.Setenv(name, "")
		f.must(os.Unsetenv(name))
	}
	measure := measureMachine
	measureMachine = func(string) (uint64, bool, error) { return 1 << 40, true, nil }
	t.Cleanup(func() { measureMachine = measure })
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) try(ctx context.Context) (Result, error) {
	return Install(ctx, f.req, gpuNode("13.0", "9.0"), func(string) {})
}

func (f *fixture) install() Result {
	f.Helper()
	result, err := f.try(f.Context())
	f.must(err)
	return result
}

func (f *fixture) refused(words ...string) error {
	f.Helper()
	_, err := f.try(f.Context())
	requireError(f.T, err, words...)
	return err
}

// noted returns a file that the fake tools keep.
func (f *fixture) noted(name string) string {
	data, _ := os.ReadFile(filepath.Join(f.fake, name))
	return string(data)
}

func (f *fixture) slot() slot { return slot{f.req.Dir, f.req.Name} }

func (f *fixture) requireState(usable bool, builds int) {
	f.Helper()
	_, err := exec.LookPath(filepath.Join(f.slot().link(), "bin", "vllm"))
	found, _ := filepath.Glob(filepath.Join(f.slot().store(), buildPattern))
	if (err == nil) != usable || len(found) != builds {
		f.Fatalf("looking for vllm: %v; builds: %q; want usable %v with %d builds", err, found, usable, builds)
	}
}

// startHeld begins an installation and returns once uv has written bin/vllm. It goes on when the gate is closed.
func (f *fixture) startHeld(ctx context.Context) (gate *os.File, done <-chan error) {
	path := filepath.Join(f.fake, "gate")
	f.must(syscall.Mkfifo(path, 0o600))
	result := make(chan error, 1)
	go func() {
		_, err := f.try(ctx)
		result <- err
	}()
	gate, err := os.OpenFile(path, os.O_WRONLY, 0)
	f.must(err)
	f.must(os.Remove(path))
	f.Cleanup(func() { gate.Close() })
	return gate, result
}

// serve runs a runtime's vllm until the returned function is called.
func (f *fixture) serve(command string) (pid string, stop func()) {
	cmd := exec.Command(command, "serve")
	in, err := cmd.StdinPipe()
	f.must(err)
	out, err := cmd.StdoutPipe()
	f.must(err)
	f.must(cmd.Start())
	_, err = out.Read(make([]byte, 64))
	f.must(err)
	return strconv.Itoa(cmd.Process.Pid), func() { f.must(errors.Join(in.Close(), cmd.Wait())) }
}

func requireError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Fatalf("got error %v, want one with %q", err, word)
		}
	}
}

func TestATPUHostGetsVLLMTPUWhichIsNeverImported(t *testing.T) {
	f := newFixture(t)
	tpus := fleet.Inventory{Kind: fleet.TPU}
	t.Setenv("FAKE_PYTHON", "3.11")
	_, err := Install(t.Context(), f.req, tpus, func(string) {})
	requireError(t, err, "needs Python 3.12, and", "is 3.11")

	t.Setenv("FAKE_PYTHON", "3.12")
	result, err := Install(t.Context(), f.req, tpus, func(string) {})
	f.must(err)
	f.requireState(true, 1)
	if got := f.noted("packages"); got != "vllm-tpu==0.32.0\n" || result.Target != TPU {
		t.Errorf("installed %q as %+v", got, result)
	}
	if run := regexp.MustCompile(`(?m)^vllm .*|import [\w, .]*\b(vllm|jax|tpu_inference)`).FindString(f.noted("calls")); run != "" {
		t.Errorf("%q would ask the cloud's metadata service", run)
	}
}

func TestAnInstalledRuntimeIsListedAndARepeatRunsNothing(t *testing.T) {
	f := newFixture(t)
	f.req.With = []string{"lmcache", "ray[default]>=2"}
	first := f.install()
	f.requireState(true, 1)
	if got := f.noted("packages"); got != "vllm==0.33.0\nlmcache\nray[default]>=2\n" || !first.Changed {
		t.Errorf("installed %q, with result %+v", got, first)
	}
	if got := f.noted("index"); got != "https://pip.example/simple\n" {
		t.Errorf("uv used the index %q rather than pip's", got)
	}
	listed, err := List(f.req.Dir)
	f.must(err)
	if diff := cmp.Diff([]Runtime{first.Runtime}, listed); diff != "" {
		t.Error(diff)
	}

	calls := f.noted("calls")
	f.req.With, f.req.Target, f.req.Version = []string{"ray[default]>=2", "lmcache"}, CUDA, "v0.33.0"
	if again := f.install(); again.Changed || f.noted("calls") != calls {
		t.Errorf("the repeat gave %+v after calls:\n%s", again, f.noted("calls"))
	}
}

func TestANodeWithoutGPUsGetsTheCPUBuild(t *testing.T) {
	f := newFixture(t)
	f.req.With = []string{"./plugin"}
	var steps []string
	result, err := Install(t.Context(), f.req, fleet.Inventory{Kind: fleet.CPU}, func(s string) { steps = append(steps, s) })
	f.must(err)
	if result.Target != CPU || !strings.Contains(result.Note, "trying things out") || !strings.HasPrefix(steps[3], "[4/5] compiling") {
		t.Errorf("got %+v by steps %q", result, steps)
	}
	plugin, _ := filepath.Abs("plugin")
	for _, want := range []string{"--no-deps -r recipe/cpu-pins.txt", "--constraints", plugin, "cpu-kernels.sh", "vllm --version"} {
		if got := f.noted("calls") + f.noted("packages"); !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

func TestAnotherRequestReplacesOnlyWhenToldAndOnlyOnSuccess(t *testing.T) {
	f := newFixture(t)
	f.install()
	f.req.Version = "0.35.0"
	_ = f.refused("--version 0.33.0", "another name", "--replace")

	f.req.Replace = true
	t.Setenv("FAKE_FAILURE", "no such wheel")
	if err := f.refused("99\n    100\n    no such wheel", f.slot().log()); strings.Contains(err.Error(), " 50\n") {
		t.Errorf("the error quotes too much: %v", err)
	}
	f.requireState(true, 1)

	t.Setenv("FAKE_FAILURE", "")
	if result := f.install(); result.VLLM != "0.35.0" || !result.Changed {
		t.Errorf("got %+v", result)
	}
	f.requireState(true, 1)
}

func TestARuntimeInUseIsNeverReplaced(t *testing.T) {
	f := newFixture(t)
	command := f.install().Command
	f.req.Version, f.req.Replace = "0.35.0", true

	pid, stop := f.serve(command)
	_ = f.refused("in use by process " + pid)
	stop()

	gate, done := f.startHeld(t.Context())
	pid, stop = f.serve(command)
	defer stop()
	gate.Close()
	requireError(t, <-done, "in use by process "+pid)
	f.requireState(true, 1)
}

func TestAProcessThatOnlyMapsALibraryUsesTheRuntime(t *testing.T) {
	dir := t.TempDir()
	library, err := os.Create(filepath.Join(dir, "lib.so"))
	if err != nil {
		t.Fatal(err)
	}
	defer library.Close()
	mapped, err := syscall.Mmap(int(library.Fd()), 0, 1, syscall.PROT_READ, syscall.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	requireError(t, checkIdle(dir), strconv.Itoa(os.Getpid()))
	if err := errors.Join(syscall.Munmap(mapped), checkIdle(dir)); err != nil {
		t.Error(err)
	}
}

func TestAFolderOrLinkOfSomeoneElsesIsLeftAlone(t *testing.T) {
	f := newFixture(t)
	f.req.Replace = true
	f.must(os.MkdirAll(f.slot().link(), 0o755))
	_ = f.refused("not made by launcherctl")
	f.req.Name = "linked"
	f.must(os.Symlink("default", f.slot().link()))
	_ = f.refused("not made by launcherctl")
}

func TestAnUnfinishedInstallationIsInvisibleAndIsRedone(t *testing.T) {
	f := newFixture(t)
	ctx, interrupt := context.WithCancel(t.Context())
	_, done := f.startHeld(ctx)
	f.requireState(false, 1)
	interrupt()
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	f.requireState(false, 0)

	_, err := f.slot().newBuild() // as SIGKILL leaves it
	f.must(err)
	f.install()
	f.requireState(true, 1)
}

func TestABrokenRuntimeIsRedoneButANewerRecordIsRespected(t *testing.T) {
	f := newFixture(t)
	f.install()
	f.must(os.Remove(filepath.Join(f.slot().link(), "bin", "python")))
	if !f.install().Changed {
		t.Error("a runtime with no Python was taken for whole")
	}
	f.must(os.WriteFile(filepath.Join(f.slot().link(), recordFile), []byte(`{"version": 2}`), 0o644))
	_ = f.refused("newer launcherctl", "--replace")
}

func TestTwoAtOnceInstallOnce(t *testing.T) {
	f := newFixture(t)
	gate, done := f.startHeld(t.Context())
	second, err := Install(t.Context(), f.req, gpuNode("13.0", "9.0"), func(doing string) {
		if !strings.HasPrefix(doing, "waiting") {
			t.Errorf("the second is %s", doing)
		}
		gate.Close()
	})
	f.must(errors.Join(err, <-done))
	if second.Changed {
		t.Error("both installed")
	}
}

func TestCredentialsReachOnlyTheInstaller(t *testing.T) {
	f := newFixture(t)
	f.req.IndexURL = "https://ada:s3cret@index.example/simple"
	f.req.With = []string{"plugin @ git+https://s3cret@git.example/plugin"}
	t.Setenv("FAKE_FAILURE", "cannot fetch "+f.req.IndexURL)
	seen := f.refused("cannot fetch https://index.example/simple").Error()
	t.Setenv("FAKE_FAILURE", "")
	f.install()
	for _, path := range []string{f.slot().log(), filepath.Join(f.slot().link(), recordFile), filepath.Join(f.fake, "calls")} {
		data, err := os.ReadFile(path)
		f.must(err)
		seen += string(data)
	}
	if strings.Contains(seen, "s3cret") {
		t.Errorf("the secret is in:\n%s", seen)
	}
	if !strings.Contains(f.noted("index"), "s3cret") || !strings.Contains(f.noted("packages"), "s3cret") {
		t.Error("uv did not get the credentials")
	}
}

func TestAnOldPythonIsPassedOverOrNamedBeforeAnyDownload(t *testing.T) {
	f := newFixture(t)
	t.Setenv("FAKE_PYTHON", "3.9")
	_ = f.refused("needs Python 3.11 to 3.14", "python3 is 3.9", "--python")
	f.requireState(false, 0)

	t.Setenv("FAKE_OTHER_PYTHON", "python3.13")
	c, _ := choose(f.req, fleet.Inventory{})
	if p := findPython(t.Context(), c); p.Version != "3.13" {
		t.Errorf("found %+v", p)
	}
}
