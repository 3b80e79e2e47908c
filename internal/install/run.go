package install

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"time"
)

const (
	quotedLines = 15      // of a failed command's output
	maxLine     = 1 << 16 // bytes; the rest of a longer line is dropped
)

// A runner runs an installation's commands. Index URLs travel in their
// environment, which other users cannot read.
type runner struct {
	dir string
	env []string // of several values for a name, the last wins
	log io.Writer
}

func newRunner(dir, indexURL string, log io.Writer) runner {
	// Empty values keep other installations' packages from standing in for missing ones.
	env := append(os.Environ(), "PYTHONPATH=", "PYTHONHOME=", "TMPDIR="+dir,
		"PIP_NO_INPUT=1", "PIP_USER=0", "PIP_NO_CACHE_DIR=1", "PIP_DISABLE_PIP_VERSION_CHECK=1", "VLLM_NO_USAGE_STATS=1",
		"UV_NO_WRAP=1") // a URL broken over lines would keep its credentials
	if indexURL != "" {
		env = append(env, "PIP_INDEX_URL="+indexURL, "UV_DEFAULT_INDEX="+indexURL)
	}
	return runner{dir, env, log}
}

func (r *runner) command(ctx context.Context, argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = r.dir, r.env
	// A group of its own lets an interruption reach the compilers too.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// run logs a command and its output. Its error quotes the last lines.
func (r *runner) run(ctx context.Context, input string, argv ...string) error {
	fmt.Fprintln(r.log, "$", strings.Join(argv, " "))
	out := &transcript{log: r.log}
	cmd := r.command(ctx, argv...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), out, out
	err := cmd.Run()
	out.endLine()
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return fmt.Errorf("%w%s", err, strings.Join(append([]string{""}, out.last...), "\n    "))
}

// adoptPipSettings tells uv, which does not read them, of the user's settings for pip.
// They go first in the environment, so that any for uv itself win.
func (r *runner) adoptPipSettings(ctx context.Context, python string) error {
	listing, err := r.command(ctx, python, "-m", "pip", "config", "list").Output()
	if err != nil {
		return fmt.Errorf("pip cannot read its settings (try `python3 -m pip config list`): %w", err)
	}
	r.env = append(uvSettings(string(listing)), r.env...)
	return nil
}

var pipSetting = regexp.MustCompile(`(?m)^(\S+)\.([\w-]+)='(.*)'$`)

// uvSettings translates the output of `pip config list`, weakest section first.
func uvSettings(listing string) (env []string) {
	variables := map[string]string{"index-url": "UV_INDEX_URL", "extra-index-url": "UV_EXTRA_INDEX_URL", "cert": "SSL_CERT_FILE"}
	for _, section := range []string{"global", "install", ":env:"} {
		for _, setting := range pipSetting.FindAllStringSubmatch(listing, -1) {
			if name := variables[setting[2]]; name != "" && setting[1] == section {
				env = append(env, name+"="+strings.TrimSpace(strings.ReplaceAll(setting[3], `\n`, " ")))
			}
		}
	}
	return env
}

// A transcript copies output to a log by whole lines, so that it can take
// credentials out of URLs, and keeps the last few.
type transcript struct {
	log     io.Writer
	partial []byte
	last    []string
}

func (t *transcript) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		t.partial = append(t.partial, piece[:min(len(piece), maxLine-len(t.partial))]...)
		if bytes.HasSuffix(piece, []byte("\n")) {
			t.endLine()
		}
	}
	return len(p), nil
}

func (t *transcript) endLine() {
	line := withoutCredentials(strings.TrimRight(string(t.partial), " \r\n"))
	t.partial = t.partial[:0]
	if line != "" {
		fmt.Fprintln(t.log, line)
		t.last = append(t.last[max(0, len(t.last)-quotedLines+1):], line)
	}
}
