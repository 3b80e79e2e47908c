package install

import (
	"context"
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const uvRequirement = "uv==0.13.15"

//go:embed recipe/*.txt recipe/*.sh recipe/*.py
var recipe embed.FS

// A builder makes one virtual environment.
type builder struct {
	runner
	req     Request
	release choice
	python  string // the system's
	venv    string
	scratch string // on the same file system, so that uv links files instead of copying them
}

type step struct {
	doing string
	run   func(context.Context) error
}

// buildIn checks the host, and returns a new, whole environment in the slot's store.
func buildIn(ctx context.Context, s slot, req Request, c choice, progress func(string)) (string, error) {
	h, err := surveyHost(ctx, req, c)
	if err != nil {
		return "", err
	}
	if err := h.check(c); err != nil {
		return "", err
	}
	log, err := os.Create(s.log())
	if err != nil {
		return "", err
	}
	defer log.Close()
	venv, err := s.newBuild()
	if err != nil {
		return "", err
	}
	scratch := filepath.Join(venv, "scratch")
	if err := os.CopyFS(scratch, recipe); err != nil {
		return "", err
	}

	b := &builder{newRunner(scratch, req.IndexURL, log), req, c, h.python.Path, venv, scratch}
	steps := b.steps()
	for i, step := range steps {
		progress(fmt.Sprintf("[%d/%d] %s", i+1, len(steps), step.doing))
		if err := step.run(ctx); err != nil {
			return "", fmt.Errorf("%s: %w\nThe full log is %s", step.doing, err, s.log())
		}
	}
	return venv, os.RemoveAll(scratch)
}

func (b *builder) steps() []step {
	first, last := step{"making a virtual environment", b.makeVenv}, step{"checking that vLLM loads", b.verify}
	switch b.release.target {
	case CUDA:
		return []step{first, {"installing vLLM " + b.release.version + " for CUDA (several GB)", b.installWheel("vllm")}, last}
	case TPU:
		return []step{first, {"installing vllm-tpu " + b.release.version + " (several GB)", b.installWheel("vllm-tpu")}, last}
	}
	return []step{
		first,
		{"installing vLLM " + b.release.version + " for the CPU (7 GB)", b.installForCPU},
		{"fetching the CPU kernels' source", b.fetchKernels},
		{"compiling the CPU kernels (several minutes)", b.compileKernels},
		last,
	}
}

func (b *builder) bin(name string) string    { return filepath.Join(b.venv, "bin", name) }
func (b *builder) recipe(name string) string { return filepath.Join(b.scratch, "recipe", name) }

func (b *builder) makeVenv(ctx context.Context) error {
	if err := b.run(ctx, "", b.python, "-m", "venv", b.venv); err != nil {
		return err
	}
	if err := b.adoptPipSettings(ctx, b.bin("python")); err != nil {
		return err
	}
	return b.run(ctx, "", b.bin("python"), "-m", "pip", "install", uvRequirement)
}

// uvInstall passes the packages on standard input, as their URLs may hold credentials.
// It runs in the scratch folder, where no project's settings apply, so paths are made absolute.
func (b *builder) uvInstall(ctx context.Context, packages []string, flags ...string) error {
	var list strings.Builder
	for _, pkg := range packages {
		if strings.HasPrefix(pkg, ".") || strings.HasSuffix(pkg, ".whl") && !strings.Contains(pkg, "://") {
			abs, err := filepath.Abs(pkg)
			if err != nil {
				return err
			}
			pkg = abs
		}
		list.WriteString(pkg + "\n")
	}
	argv := []string{b.bin("uv"), "pip", "install", "--system-certs", "--no-cache", "--python", b.bin("python"), "-r", "-"}
	return b.run(ctx, list.String(), append(argv, flags...)...)
}

// installWheel compiles the bytecode now, because the service may not write here later.
func (b *builder) installWheel(name string) func(context.Context) error {
	return func(ctx context.Context) error {
		packages := append([]string{name + "==" + b.release.version}, b.req.With...)
		return b.uvInstall(ctx, packages, "--only-binary", name, "--compile-bytecode")
	}
}

func (b *builder) installForCPU(ctx context.Context) error {
	pins := filepath.Join("recipe", "cpu-pins.txt") // relative, since uv splits some paths at spaces
	err := b.uvInstall(ctx, []string{"vllm==" + b.release.version}, "--no-deps", "-r", pins)
	if err != nil || len(b.req.With) == 0 {
		return err
	}
	return b.uvInstall(ctx, b.req.With, "--constraints", pins)
}

func (b *builder) fetchKernels(ctx context.Context) error {
	// pip runs the archive's setup.py for its metadata, which would otherwise look for a GPU and a git tag.
	return b.run(ctx, "", "env", "VLLM_TARGET_DEVICE=empty", "VLLM_VERSION_OVERRIDE="+b.release.version,
		b.bin("python"), "-m", "pip", "download", "--no-deps", "--no-build-isolation",
		"--dest", b.recipe(""), "-r", b.recipe("cpu-source.txt"))
}

func (b *builder) compileKernels(ctx context.Context) error {
	return b.run(ctx, "", "bash", b.recipe("cpu-kernels.sh"), b.bin("python"))
}

func (b *builder) verify(ctx context.Context) error {
	switch b.release.target {
	case TPU:
		// Importing vLLM would load tpu-inference, which asks the cloud's metadata service. And a worker may have the chips.
		return b.run(ctx, "", b.bin("python"), "-c", "import torch, importlib.util as u; assert u.find_spec('vllm') and u.find_spec('libtpu')")
	case CUDA:
		// The command itself wants a GPU, which a machine that prepares images lacks.
		return b.run(ctx, "", b.bin("python"), "-c", "import torch, vllm")
	}
	return b.run(ctx, "", b.bin("vllm"), "--version")
}
