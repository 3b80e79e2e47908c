package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"
	"golang.org/x/sys/unix"

	"launcherd/internal/api"
	"launcherd/internal/expect"
	"launcherd/internal/nvmlprobe/nvmltest"
)

// jobNode returns a node whose private launchers keep their state inside its folder.
func jobNode(t *testing.T, settings string) *node {
	n := newNode(t, settings)
	n.setenv("TMPDIR=" + n.dir)
	return n
}

// A jobEnv is the variables that a job's command was given.
type jobEnv map[string]string

func parseJobEnv(text, prefix string) jobEnv {
	env := jobEnv{}
	for line := range strings.Lines(text) {
		if entry, ok := strings.CutPrefix(strings.TrimSpace(line), prefix); ok {
			name, value, _ := strings.Cut(entry, "=")
			env[name] = value
		}
	}
	return env
}

func (e jobEnv) ask(key string) reply {
	return fetch(strings.TrimSuffix(e["OPENAI_BASE_URL"], "/v1"), "/v1/completions", completion(e["OPENAI_MODEL"], "hello"), "Authorization", "Bearer "+key)
}

func (e jobEnv) status(t *testing.T) api.Status {
	t.Helper()
	client := api.NewClient(e["LAUNCHERD_SOCKET"])
	defer client.Close()
	status, err := client.Status(t.Context())
	expect.OK(t, err)
	return status
}

// A runningJob is a `launcherctl run` whose command has done its setup, and exits with the status that it reads.
type runningJob struct {
	*exec.Cmd
	env    jobEnv
	stdin  io.Writer
	stderr strings.Builder
}

func (n *node) startJob(setup string, args ...string) *runningJob {
	n.t.Helper()
	report := filepath.Join(n.t.TempDir(), "env")
	script := setup + `
		{ env; echo "PID=$$"; echo "CHILD=$!"; } >"$0.new"; mv "$0.new" "$0"
		until read -r status && test "$status"; do :; done; exit "$status"`
	j := &runningJob{Cmd: n.command(slices.Concat([]string{"run"}, args, []string{"--", "sh", "-c", script, report})...)}
	j.Stderr, j.SysProcAttr = &j.stderr, &syscall.SysProcAttr{Setsid: true} // away from any terminal of the tests'
	stdin, err := j.StdinPipe()
	expect.OK(n.t, err)
	expect.OK(n.t, j.Start())
	n.t.Cleanup(func() { _ = j.Process.Kill() })
	n.await("the command runs", func() bool {
		if !alive(j.Process.Pid) {
			n.t.Fatalf("run has ended: %v\n%s", j.Wait(), &j.stderr)
		}
		text, err := os.ReadFile(report)
		j.env, j.stdin = parseJobEnv(string(text), ""), stdin
		return err == nil
	})
	return j
}

func (j *runningJob) pid(name string) int {
	pid, _ := strconv.Atoi(j.env[name])
	return pid
}

func (j *runningJob) exit(status int) int {
	fmt.Fprintln(j.stdin, status)
	return j.status()
}

func (j *runningJob) status() int {
	_ = j.Wait()
	return j.ProcessState.ExitCode()
}

// remains lists the processes and folders of the node's jobs.
func (n *node) remains(pids ...int) []string {
	left, _ := filepath.Glob(n.path("launcherd-job-*"))
	for _, engine := range n.engines() {
		if _, err := os.Stat(filepath.Dir(engine.Env["TMPDIR"])); err == nil {
			left = append(left, engine.Env["TMPDIR"])
		}
	}
	for _, pid := range slices.Concat(pids, n.processes()) {
		if alive(pid) {
			left = append(left, fmt.Sprint("process ", pid))
		}
	}
	return left
}

func TestRunsSideBySideEachHaveAModelThatOnlyTheirKeyOpens(t *testing.T) {
	t.Parallel()
	n := jobNode(t, "[keys.site]\nfile = 'unreadable'")
	n.setenv("http_proxy=http://127.0.0.1:1", "no_proxy=intranet")
	a, b := n.startJob("sleep 600 >/dev/null 2>&1 &", "org/a"), n.startJob("", "org/b")

	key := a.env["OPENAI_API_KEY"]
	answered(t, a.env.ask(key), http.StatusOK)
	answered(t, a.env.ask(""), http.StatusUnauthorized)
	answered(t, b.env.ask(key), http.StatusUnauthorized)
	answered(t, b.env.ask(b.env["OPENAI_API_KEY"]), http.StatusOK)
	expect.Equal(t, "what bypasses the proxy", a.env["no_proxy"], "intranet,127.0.0.1")
	for _, j := range []*runningJob{a, b} {
		answered(t, scrape(j.env.status(t).Models[0].Workers[0].MetricsURL), http.StatusOK)
	}

	state := filepath.Dir(a.env["LAUNCHERD_SOCKET"])
	expect.Equal(t, "the mode of the state folder", modeOf(t, state), 0o700)
	files, _ := filepath.Glob(state + "/workers/*/*/*")
	commandLines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	records, _ := filepath.Glob(n.path("engines/*.json"))
	for _, file := range slices.Concat(files, commandLines, records) {
		text, _ := os.ReadFile(file)
		expect.Lacks(t, string(text), key)
	}

	expect.Equal(t, "exit statuses", []int{a.exit(7), b.exit(0)}, []int{7, 0})
	expect.Contains(t, a.stderr.String(), "org/a is ready at "+a.env["OPENAI_BASE_URL"])
	expect.Lacks(t, a.stderr.String(), key)
	expect.Equal(t, "what is left", n.remains(), nil)
	n.await("the command's own child has ended", func() bool { return !alive(a.pid("CHILD")) })
}

func TestRunPassesSignalsOnAndServesUntilTheCommandEnds(t *testing.T) {
	t.Parallel()
	n := jobNode(t, "")
	j := n.startJob(fmt.Sprintf(`for s in INT USR1; do trap ": >'%s'/$s" $s; done`, n.dir), "org/m")
	for name, s := range map[string]syscall.Signal{"INT": syscall.SIGINT, "USR1": syscall.SIGUSR1} {
		expect.OK(t, j.Process.Signal(s))
		n.await("the command has had SIG"+name, func() bool {
			fmt.Fprintln(j.stdin) // a shell that was just about to read runs its trap only afterwards
			_, err := os.Stat(n.path(name))
			return err == nil
		})
	}
	answered(t, j.env.ask(j.env["OPENAI_API_KEY"]), http.StatusOK)
	expect.OK(t, j.Process.Signal(syscall.SIGTERM))
	expect.Equal(t, "exit status", j.status(), 128+15)
	expect.Equal(t, "what is left", n.remains(), nil)
}

func TestRunGivesTheCommandTheTerminalAndItsInterrupt(t *testing.T) {
	t.Parallel()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skip(err)
	}
	defer keyboard.Close()
	expect.OK(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	expect.OK(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	expect.OK(t, err)
	defer terminal.Close()

	n := jobNode(t, "")
	cmd := n.command("run", "org/m", "--", "sh", "-c", `
		trap 'echo interrupted >>seen' INT
		test -t 0 && echo ready >seen
		until read -r line && test "$line"; do :; done
		"$0" chat "$line" >reply`, program("launcherctl"))
	cmd.Dir, cmd.Stdin, cmd.SysProcAttr = n.dir, terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	expect.OK(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	n.await("the command runs", func() bool { return n.read("seen") != "" })
	fmt.Fprint(keyboard, "\x03")
	n.await("it is interrupted", func() bool {
		fmt.Fprintln(keyboard) // as above
		return strings.Contains(n.read("seen"), "interrupted")
	})
	fmt.Fprintln(keyboard, "Hello")
	expect.OK(t, cmd.Wait())
	expect.Equal(t, "what the command saw", n.read("seen"), "ready\ninterrupted\n")
	expect.Equal(t, "whether the model answered", n.read("reply") != "", true)
}

func TestRunLeavesNothingAfterSIGKILL(t *testing.T) {
	t.Parallel()
	for _, victim := range []string{"launcherctl", "launcherd"} {
		t.Run(victim, func(t *testing.T) {
			t.Parallel()
			n := jobNode(t, "")
			n.setenv("ENGINESIM_FAULTS=children")
			j := n.startJob("setsid sleep 600 >/dev/null 2>&1 &", "org/m", "--endpoint-file", n.path("endpoint"))
			pids := map[string]int{"launcherctl": j.Process.Pid, "launcherd": j.env.status(t).PID}
			expect.Contains(t, n.read("endpoint"), j.env["OPENAI_API_KEY"])
			expect.OK(t, syscall.Kill(pids[victim], syscall.SIGKILL))
			n.await("nothing is left", func() bool {
				return len(n.remains(pids["launcherd"], j.pid("PID"), j.pid("CHILD"))) == 0 && n.read("endpoint") == ""
			})
			if j.status() == 0 {
				t.Error("run has succeeded")
			}
		})
	}
}

func TestRunsEndpointFileNamesTheNodeAndIsPrivate(t *testing.T) {
	t.Parallel()
	n := jobNode(t, "")
	n.write("endpoint", "export OPENAI_BASE_URL=http://earlier:1/v1\n")
	j := n.startJob("", "org/it's", "--listen", ":0", "--endpoint-file", n.path("endpoint"))
	expect.Equal(t, "the file's mode", modeOf(t, n.path("endpoint")), 0o600)
	sourced := parseJobEnv(execute(t, exec.Command("sh", "-c", `. "$0"; env`, n.path("endpoint"))).stdout, "")
	host, err := os.Hostname()
	expect.OK(t, err)
	expect.Equal(t, "what the file says", []string{sourced["OPENAI_BASE_URL"], sourced["OPENAI_API_KEY"], sourced["OPENAI_MODEL"]},
		[]string{strings.Replace(j.env["OPENAI_BASE_URL"], "127.0.0.1", host, 1), j.env["OPENAI_API_KEY"], "org/it's"})
	j.exit(0)
	expect.Equal(t, "the file afterwards", n.read("endpoint"), "")
}

func TestRunServesTheModelsOfAConfiguration(t *testing.T) {
	t.Parallel()
	n := jobNode(t, "[models.a]\nmodel = 'org/a'\n[models.b]\nmodel = 'org/b'\nargs = '--seed 1'")
	served := func(args ...string) string {
		status := n.ctl(slices.Concat([]string{"run"}, args, []string{"--", program("launcherctl"), "status", "--json"})...)
		return gjson.Get(status, "models.#.[name,state]").Raw
	}
	expect.Equal(t, "with no model named", served(), `[["a","ready"],["b","ready"]]`)
	expect.Equal(t, "with one named", served("b", "--args", "--max-num-seqs 4"), `[["b","ready"]]`)
	expect.Contains(t, strings.Join(n.engines()[2].Args, " "), "serve org/b", "--seed 1 --max-num-seqs 4")
}

func TestRunInASlurmJobUsesAllOfItsGPUsAndNoOthers(t *testing.T) {
	t.Parallel()
	n := jobNode(t, "")
	n.fakeGPUs(nvmltest.Node{GPUs: 4})
	n.setenv("SLURM_JOB_ID=1")
	expect.Contains(t, n.run("run", "org/m", "--", "true").stderr, "no GPUs", "--gres")
	n.setenv("CUDA_VISIBLE_DEVICES=1,3")
	n.ctl("run", "org/m", "--", "true")
	var used []string
	for _, engine := range n.engines() {
		used = append(used, engine.Env["CUDA_VISIBLE_DEVICES"])
	}
	slices.Sort(used)
	expect.Equal(t, "the engines' GPUs", used, []string{"", "1", "3"})
}

func TestRunSaysWhatIsWrongAndRunsNothing(t *testing.T) {
	t.Parallel()
	n := jobNode(t, "")
	n.write("results.jsonl", "{}\n")
	try := func(status int, says string, args ...string) outcome {
		t.Helper()
		o := n.run(append([]string{"run"}, args...)...)
		expect.Equal(t, fmt.Sprint("the exit status and output of ", args), fmt.Sprint(o.code, o.stdout), fmt.Sprint(status, ""))
		expect.Contains(t, o.stderr, says)
		return o
	}
	try(2, "then --", "org/m", "echo")
	try(2, "--args", "org/m", "--", "--max-num-seqs", "4")
	try(2, "no model is named", "--", "echo")
	try(2, "with --nnodes", "org/m", "--node-rank", "1", "--", "echo")
	try(2, "not an endpoint file", "org/m", "--endpoint-file", n.path("results.jsonl"), "--", "echo")
	try(2, "cannot write in", "org/m", "--endpoint-file", n.path("no/such"), "--", "echo")
	try(127, "no-such-command", "org/m", "--", "no-such-command")
	try(126, "permission denied", "org/m", "--", n.path("results.jsonl"))
	expect.Equal(t, "engines started", len(n.engines()), 0)

	n.setenv("ENGINESIM_FAULTS=fail:kv-cache-too-small")
	_, path, _ := strings.Cut(try(1, "engine: ValueError", "org/m", "--", "echo").stderr, "Its whole log is in "+n.dir)
	expect.Contains(t, n.read(strings.TrimSpace(path)), "Engine core initialization failed")
	expect.Equal(t, "what is left", n.remains(), nil)
}

func TestC6AJobThatIsKilledHasSavedItsCompileCacheForTheNext(t *testing.T) {
	t.Parallel()
	n := jobNode(t, "[runtimes.compiling]\ncommand = ['sh', '$DIR/engine', '"+program("enginesim")+"']")
	n.write("engine", `
		mkdir -p "$VLLM_CACHE_ROOT"
		test -e "$VLLM_CACHE_ROOT/graph" && echo warm >>'$DIR/starts' || echo cold >>'$DIR/starts'
		echo compiled >"$VLLM_CACHE_ROOT/graph"
		exec "$@"`)
	first := n.startJob("", "org/m", "--runtime", "compiling")
	launcherd := first.env.status(t).PID
	expect.OK(t, first.Process.Kill())
	first.status()
	n.await("the first job has gone", func() bool { return len(n.remains(launcherd)) == 0 })
	n.ctl("run", "org/m", "--runtime", "compiling", "--", "true")
	expect.Equal(t, "the starts", n.read("starts"), "cold\nwarm\n")
}

// task starts a stand-in for one of Slurm's tasks, and returns the task prolog for it.
func (n *node) task(model string) (prolog *exec.Cmd, end func()) {
	task := exec.Command("sleep", "600")
	expect.OK(n.t, task.Start())
	end = func() { _, _ = task.Process.Kill(), task.Wait() }
	n.t.Cleanup(end)
	prolog = n.command("slurm", "task-prolog")
	prolog.Env = slices.Concat(n.env, []string{
		"LAUNCHERD_MODEL=" + model, fmt.Sprint("SLURM_TASK_PID=", task.Process.Pid),
		fmt.Sprint("SLURM_JOB_ID=", os.Getpid()), "SLURMD_NODENAME=" + n.dir[max(0, len(n.dir)-50):],
	})
	return prolog, end
}

func TestAJobsTasksShareOneModelThatEndsWithTheLast(t *testing.T) {
	t.Parallel()
	n := jobNode(t, "[models.m]\nmodel = 'org/m'\n[models.other]\nmodel = 'org/other'")
	outcomes, ends := make(chan outcome), []func(){}
	for _, name := range []string{"m", "m", " m\r"} {
		prolog, end := n.task(name)
		ends = append(ends, end)
		go func() { outcomes <- execute(t, prolog) }()
	}
	env := parseJobEnv((<-outcomes).stdout, "export ")
	for range 2 {
		expect.Equal(t, "another task's variables", parseJobEnv((<-outcomes).stdout, "export "), env)
	}
	expect.Equal(t, "engines started", len(n.engines()), 1)

	prolog, end := n.task("other")
	expect.Contains(t, execute(t, prolog).stdout, "has another model already")
	end()
	ends[0]()
	ends[1]()
	answered(t, env.ask(env["OPENAI_API_KEY"]), http.StatusOK)
	launcherd := env.status(t).PID
	keeper := parentOf(t, launcherd)
	ends[2]()
	n.await("nothing is left", func() bool { return len(n.remains(launcherd, keeper)) == 0 })
}

func TestTheTaskPrologTakesOnlyNamesOfTheCatalogue(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"org/m", "m\nexport INJECTED=1", `'"$(touch INJECTED)`, "--INJECTED", "\xffINJECTED", ""} {
		n := jobNode(t, "[models.m]\nmodel = 'org/m'\n[models.other]\nmodel = 'org/other'")
		prolog, _ := n.task(name)
		prolog.Dir = n.dir
		want := outcome{1, "print launcherctl: cannot give this job its LAUNCHERD_MODEL: " + n.path("launcherd.toml") +
			": the catalogue has no model of that name; it has m, other\n", ""}
		if name == "" {
			want = outcome{}
		}
		if got := execute(t, prolog); got != want {
			t.Errorf("for %q: got %+v, want %+v", name, got, want)
		}
		injected, _ := filepath.Glob(n.path("INJECTED"))
		expect.Equal(t, "what is left", append(n.remains(), injected...), nil)
	}
}
