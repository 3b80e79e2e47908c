package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

// A host is what an installation depends on.
type host struct {
	python python  // the zero python if there is none
	gcc    version // of gcc for CUDA, of g++ for the CPU
	avx2   bool
	free   uint64 // bytes, where the runtime goes
}

type python struct {
	Path    string
	Version string
	Venv    bool
	Headers bool
}

const describePython = `import importlib.util, json, os, sys, sysconfig
print(json.dumps({"Path": sys.executable, "Version": "%d.%d" % sys.version_info[:2],
  "Venv": importlib.util.find_spec("ensurepip") is not None,
  "Headers": os.path.exists(sysconfig.get_path("include") + "/Python.h")}))`

// measureMachine is a variable so that tests need neither the disk nor the CPU.
var measureMachine = func(dir string) (free uint64, avx2 bool, err error) {
	var fs unix.Statfs_t
	err = unix.Statfs(dir, &fs)
	return fs.Bavail * uint64(fs.Bsize), cpu.X86.HasAVX2, err
}

func surveyHost(ctx context.Context, req Request, c choice) (h host, err error) {
	if h.free, h.avx2, err = measureMachine(req.Dir); err != nil {
		return host{}, fmt.Errorf("cannot measure the free space in %s: %w", req.Dir, err)
	}
	if compiler, needed := (map[Target]string{CUDA: "gcc", CPU: "g++"})[c.target]; needed {
		out, _ := exec.CommandContext(ctx, compiler, "-dumpversion").Output() // one that is missing has no version
		h.gcc = parseVersion(string(out))
	}
	if req.Python == "" {
		h.python = findPython(ctx, c)
	} else if h.python, err = askPython(ctx, req.Python); err != nil {
		return host{}, fmt.Errorf("--python %s does not run as Python 3: %w", req.Python, err)
	}
	return h, ctx.Err()
}

// findPython returns the first Python on PATH that will do, or else the nearest miss.
func findPython(ctx context.Context, c choice) (nearest python) {
	names := []string{"python3"}
	for v := c.python[1]; !v.before(c.python[0]); v.minor-- {
		names = append(names, "python"+v.String())
	}
	for _, name := range names {
		p, err := askPython(ctx, name)
		switch {
		case err != nil:
		case p.check(c) == nil:
			return p
		case nearest.Path == "" || !nearest.suits(c) && p.suits(c):
			nearest = p
		}
	}
	return nearest
}

func askPython(ctx context.Context, name string) (p python, err error) {
	out, err := exec.CommandContext(ctx, name, "-I", "-c", describePython).Output()
	if err != nil {
		return python{}, err
	}
	err = json.Unmarshal(out, &p)
	return p, err
}

func (p python) suits(c choice) bool {
	v := parseVersion(p.Version)
	return !v.before(c.python[0]) && !c.python[1].before(v)
}

func (p python) check(c choice) error {
	if !p.suits(c) {
		found := "there is none on PATH"
		if p.Path != "" {
			found = p.Path + " is " + p.Version
		}
		suitable := c.python[0].String()
		if c.python[1] != c.python[0] {
			suitable += " to " + c.python[1].String()
		}
		return fmt.Errorf("vLLM %s needs Python %s, and %s: install one (such as the package python%s), or name one with --python",
			c.version, suitable, found, c.python[0])
	}
	var errs []error
	if !p.Venv {
		errs = append(errs, fmt.Errorf("%s cannot make virtual environments: install the package python%s-venv", p.Path, p.Version))
	}
	if !p.Headers && c.target != TPU {
		errs = append(errs, fmt.Errorf("%s has no C headers, which vLLM's kernels are compiled against: install the package python%s-dev (or -devel)", p.Path, p.Version))
	}
	return errors.Join(errs...)
}

// check names everything that the host lacks, so that one visit to the package manager will do.
func (h host) check(c choice) error {
	errs := []error{h.python.check(c)}
	if c.target == CUDA && h.gcc.major == 0 {
		errs = append(errs, errors.New("vLLM compiles GPU kernels as it starts, and there is no C compiler: install the package gcc"))
	}
	if c.target == CPU && h.gcc.major < 12 {
		errs = append(errs, errors.New("the CPU build needs version 12 or later of g++ on PATH: install the package g++ (or gcc-c++)"))
	}
	if c.target == CPU && !h.avx2 {
		errs = append(errs, errors.New("the CPU build needs an x86-64 processor with AVX2, and this is none: use another machine"))
	}
	if need := map[Target]uint64{CUDA: 12 * humanize.GByte, TPU: 12 * humanize.GByte, CPU: 8 * humanize.GByte}[c.target]; h.free < need {
		errs = append(errs, fmt.Errorf("it needs %s of disk, and %s are free: make room, or choose another --dir", humanize.Bytes(need), humanize.Bytes(h.free)))
	}
	return errors.Join(errs...)
}
