package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
)

// startUp goes through vLLM's phases, and returns a listener once it may serve.
func startUp(ctx context.Context, o *options, set *settings) (net.Listener, error) {
	logf("APIServer", "INFO", "non-default args: {%s}", o.flags.describe())
	socket, err := bind(o)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	logf("APIServer", "INFO", "Resolved architecture: LlamaForCausalLM")
	for _, f := range set.faults {
		if err := f.act(ctx); err != nil {
			return nil, err
		}
	}
	if _, headless := o.flags["--headless"]; headless {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if code, ok := set.faults.find("exit"); ok {
		status, _ := strconv.Atoi(code)
		return nil, cmp.Or(load(ctx, set), error(exit{status: status}))
	}
	logf("EngineCore", "INFO", "Initializing a V1 LLM engine (v%s) with config: model=%q", version, o.model)
	logf("EngineCore", "INFO", "Starting to load model %s...", o.model)
	began := time.Now()
	if err := load(ctx, set); err != nil {
		return nil, err
	}
	logf("EngineCore", "INFO", "Loading weights took %.2f seconds", time.Since(began).Seconds())
	logf("EngineCore", "INFO", "GPU KV cache size: %s tokens, Maximum concurrency for %s tokens per request: %.2fx",
		humanize.Comma(int64(o.profile.KVTokens)), humanize.Comma(int64(o.maxModelLen)), float64(o.profile.KVTokens)/float64(o.maxModelLen))
	return listen(socket)
}

func logf(process, level, format string, args ...any) {
	fmt.Printf("(%s pid=%d) %s %s [enginesim] %s\n", process, os.Getpid(), level, time.Now().Format("01-02 15:04:05"), fmt.Sprintf(format, args...))
}

func (f flags) describe() string {
	var items []string
	for _, name := range slices.Sorted(maps.Keys(f)) {
		if name != "--api-key" && name != "--hf-token" {
			items = append(items, fmt.Sprintf("'%s': %q", strings.ReplaceAll(name[2:], "-", "_"), cmp.Or(f.text(name), "True")))
		}
	}
	return strings.Join(items, ", ")
}

// act carries out a fault that strikes before the model loads.
func (f fault) act(ctx context.Context) error {
	switch f.name {
	case "say":
		fmt.Println(f.arg)
	case "print-env":
		fmt.Println(strings.Join(os.Environ(), "\n"))
	case "stray-error":
		for _, line := range []string{
			"Failed to import an optional plugin.",
			"Traceback (most recent call last):",
			`  File "vllm/plugins/__init__.py", line 60, in load_plugins_by_group`,
			"ModuleNotFoundError: No module named 'extras'",
		} {
			logf("APIServer", "ERROR", "%s", line)
		}
	case "bind-rpc":
		return bindRPC()
	case "map":
		return mapShared(f.arg)
	case "fail":
		return failure(f.arg)
	case "hang":
		<-ctx.Done()
		return ctx.Err()
	}
	return nil
}

// mapShared fills a file of 1 MiB, and keeps it only as a mapping, as vLLM does with an offloaded KV cache.
func mapShared(path string) error {
	const size = 1 << 20
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err = file.Write(make([]byte, size)); err == nil {
		_, err = syscall.Mmap(int(file.Fd()), 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	}
	return err
}

// failure ends the start with the log that vLLM leaves in the named case.
func failure(name string) error {
	log, err := captured.ReadFile("captured/fail-" + name + ".txt")
	if err != nil {
		files, _ := fs.Glob(captured, "captured/fail-*")
		names := strings.NewReplacer("captured/fail-", "", ".txt", "").Replace(strings.Join(files, ", "))
		return fmt.Errorf("cannot simulate the failure %q: use one of %s", name, names)
	}
	return exit{1, string(log)}
}

func traceback(format string, args ...any) error {
	return exit{1, "Traceback (most recent call last):\n" + fmt.Sprintf(format, args...) + "\n"}
}

// bindRPC tries a socket like the one between vLLM's front end and its engine.
func bindRPC() error {
	path := filepath.Join(cmp.Or(os.Getenv("VLLM_RPC_BASE_PATH"), os.TempDir()), (rand.Text() + rand.Text())[:40])
	if len(path) > maxSocketPath {
		return traceback("zmq.error.ZMQError: ipc path %q is longer than %d characters (sizeof(sockaddr_un.sun_path)).", path, maxSocketPath)
	}
	l, err := net.Listen("unix", path)
	if err != nil {
		return traceback("zmq.error.ZMQError: %v (addr='ipc://%s')", err, path)
	}
	return l.Close()
}

// load passes the load time and any wait for a file.
func load(ctx context.Context, set *settings) error {
	if set.faults.has("progress-bar") {
		ctx, stop := context.WithCancel(ctx)
		done := make(chan struct{})
		go func() { drawBar(ctx); close(done) }()
		defer func() { stop(); <-done }()
	}
	if err := sleep(ctx, set.loadTime); err != nil {
		return err
	}
	if path, ok := set.faults.find("wait-for"); ok {
		return awaitFile(ctx, path)
	}
	return nil
}

func drawBar(ctx context.Context) {
	for shard := 1; sleep(ctx, 50*time.Millisecond) == nil; shard++ {
		fmt.Fprintf(os.Stderr, "\rLoading safetensors checkpoint shards: %3d%% Completed | %d/%d", 100*shard/(shard+20), shard, shard+20)
	}
	fmt.Fprintln(os.Stderr)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}

func awaitFile(ctx context.Context, path string) error {
	for {
		if _, err := os.Stat(path); err == nil {
			return nil
		}
		if err := sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}

// startChildren leaves a child, and a grandchild in its own session, that
// outlive the simulator as vLLM's engine processes do. Both keep its output open.
func startChildren() ([]int, error) {
	const script = `trap '' TERM; PATH=$PATH:/usr/bin:/bin; setsid sh -c 'echo $$ >&3; exec sleep 600' & exec sleep 600 3>&-`
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	child := exec.Command("/bin/sh", "-c", script)
	child.Stdout, child.Stderr, child.ExtraFiles = os.Stdout, os.Stderr, []*os.File{w}
	err = child.Start()
	w.Close()
	var grandchild int
	if err == nil {
		_, err = fmt.Fscanln(r, &grandchild)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot start children with sh, setsid and sleep: %w", err)
	}
	return []int{child.Process.Pid, grandchild}, nil
}
