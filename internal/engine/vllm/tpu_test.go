package vllm

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"launcherd/internal/fleet"
	"launcherd/internal/tputest"
)

func TestAnEngineThatHasNotGotItsChipsSaysWhy(t *testing.T) {
	for line, want := range map[string]string{
		"RuntimeError: Unable to initialize backend 'tpu': ABORTED: The TPU is already in use by process with pid 77.":                            "in use by process 77",
		"RuntimeError: Unable to initialize backend 'tpu': ABORTED: Internal error when accessing libtpu multi-process lockfile.":                 "/tmp/libtpu_lockfile",
		"(EngineCore pid=9) ERROR 01-02 03:04:05 [core.py:1] RuntimeError: TPU initialization failed: open(/dev/vfio/2): Device or resource busy": "a chip is busy",
		"RuntimeError: TPU initialization failed: open(/dev/accel0): Operation not permitted":                                                     "may not open the chips",
		"RuntimeError: Unable to initialize backend 'tpu': INTERNAL: Failed to open libtpu.so":                                                    "--target tpu",
	} {
		if got := Diagnose([]byte(line+"\n"), fleet.Exit{Code: 1}); !strings.Contains(got.Reason, want) {
			t.Errorf("%s\n got %q, want %q", line, got.Reason, want)
		}
	}
}

func TestOnlyAHostWithTPUsCanLoseThem(t *testing.T) {
	for line, want := range map[string]bool{
		"WARNING:jax: A Google TPU may be present on this machine, but libtpu is not installed. Falling back to cpu.": true,
		"INFO:jax: Unable to initialize backend 'tpu': INTERNAL: Failed to open libtpu.so":                            false,
		"WARNING:absl:No GPU/TPU found, falling back to CPU.":                                                         false,
	} {
		if _, lost := LostTPU([]byte(line + "\nApplication startup complete.\n")); lost != want {
			t.Errorf("%s: lost is %v", line, lost)
		}
	}
}

func TestAReleaseIsFoundBehindALinkAndInAnyFolder(t *testing.T) {
	venv := filepath.Join(t.TempDir(), "my [tpu] env")
	command := tputest.Runtime(t, venv, "python", "vllm_tpu-0.13.2.post6", "tpu_inference-0.13.2.post6")
	onPath := filepath.Join(t.TempDir(), "vllm")
	if err := errors.Join(os.WriteFile(filepath.Join(venv, "bin/python"), nil, 0o755), os.Symlink(command, onPath)); err != nil {
		t.Fatal(err)
	}
	for program, want := range map[string]string{command: "vllm-tpu 0.13.2.post6", onPath: "vllm-tpu 0.13.2.post6", "/no/bin/vllm": "", "vllm": ""} {
		if got := ReadRelease([]string{program}); got.Name != want || got.TPU != (want != "") {
			t.Errorf("%s: got %+v, want %q", program, got, want)
		}
	}
}
