package e2e

import (
	"bufio"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

func TestD3D4FlagsAndSpeculationReachTheEngineIntact(t *testing.T) {
	t.Parallel()
	const want = `{"method":"ngram","model":"a \"b\" $c","num_speculative_tokens":4,"off":false,"zero":0}`
	n := serve(t, `
		[models.table]
		model = "org/m"
		args = "--no-enable-prefix-caching --seed 0"
		speculative = { method = "ngram", model = 'a "b" $c', num_speculative_tokens = 4, off = false, zero = 0 }
		[models.text]
		model = "org/m"
		args = '''--speculative-config '`+want+`' --no-enable-prefix-caching --seed 0'''`)
	for _, id := range []string{"table/0", "text/0"} {
		args := n.engine(id).Args
		expect.Equal(t, "speculation", decode[any](t, flagValue(args, "--speculative-config")), decode[any](t, want))
		expect.Equal(t, "the last flags", args[len(args)-3:], []string{"--no-enable-prefix-caching", "--seed", "0"})
	}
}

func TestD6D7CheckReportsEveryErrorWithItsLineAndMend(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.qwen2.5-7b]\nmodel = 'org/qwen'\n[models.m]\nmodel = 'org/m'\nreplcas = 2\nmax_body = '1MiB'")
	o := n.run("check")
	expect.Equal(t, "exit status", o.code, 2)
	expect.Contains(t, o.stderr, "test.toml:1:", `[models."qwen2.5-7b"]`, "test.toml:5:", "replicas", "test.toml:6:", "gateway")
	expect.Equal(t, "errors in JSON", gjson.Get(n.run("check", "--json").stdout, "[valid,errors.#.line]").Raw, "[false,[1,5,6]]")

	daemon := exec.Command(program("launcherd"), "--config", n.path("launcherd.toml"))
	refusal := execute(t, daemon)
	expect.Equal(t, "the daemon's exit status", refusal.code, 2)
	expect.Equal(t, "what the daemon says", refusal.stderr, o.stderr)

	n.configure("[models.\"qwen2.5-7b\"]\nmodel = 'org/qwen'")
	expect.Contains(t, n.ctl("check"), "is valid: 1 model, 1 worker")
	n.start()
	answered(t, n.complete("qwen2.5-7b", "hello"), http.StatusOK)
	n.configure("broken")
	expect.Contains(t, n.ctl("status"), "qwen2.5-7b/0")
}

func TestExitStatusTellsBadUsageFromFailure(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.a]\nmodel = 'org/a'\n[models.b]\nmodel = 'org/b'")
	try := func(command string, code int, says string) {
		t.Helper()
		o := n.run(strings.Fields(command)...)
		expect.Equal(t, "exit status of "+command, o.code, code)
		expect.Contains(t, o.stderr, says)
	}
	try("status", 1, "launcherd is not running")
	try("stats", 2, "Did you mean")
	try("status --verbose", 2, "unknown flag")
	try("key add", 2, "missing: write `launcherctl key add NAME`")
	try("pull a b", 2, `"b" is one argument too many`)
	try("stop a b", 2, "too many for `launcherctl stop [MODEL]`")
	try("serve", 2, "name one model")
	try("serve org/m --max-model-len 9", 2, "go after --")
	try("serve org/m -- --port 9", 2, "--listen")
	try("check --config /nowhere.toml", 2, "/nowhere.toml")
	n.start()
	n.awaitReady()
	try("stop", 2, "name a model: a, b")
	try("stop c", 2, `no model or worker "c"`)
	try("stop a/0", 2, "takes a whole model")
	try("restart a/7", 2, `no worker "a/7"`)
	try("logs a --attempt 9", 1, "no attempt 9")
	try("logs a/7", 2, `no worker "a/7"`)
	try("status a", 2, "whole node")
	try("chat c", 2, `no model or worker "c"`)
	try("chat c Hello", 2, `there is no model "c"`)
}

func TestTheDaemonsHelpNamesItsFlagsAndItsFiles(t *testing.T) {
	t.Parallel()
	o := execute(t, exec.Command(program("launcherd"), "--help"))
	expect.Equal(t, "exit status", o.code, 0)
	expect.Contains(t, o.stdout, "--config FILE ", "--version ", "/etc/launcherd/launcherd.toml", "launcherctl")
}

func TestCommandsSayThatAnEditedConfigurationIsNotInForce(t *testing.T) {
	t.Parallel()
	const model = "[models.m]\nmodel = 'org/m'\n"
	n := serve(t, model)
	n.configure("# only a comment\n" + model)
	expect.Lacks(t, n.run("status").stderr, "has changed")
	n.configure(model + "args = '--seed 1'")
	for _, command := range []string{"status", "restart"} {
		expect.Contains(t, n.run(command).stderr, "has changed", "launcherctl apply")
	}
	_ = n.signal(syscall.SIGKILL)
	expect.Contains(t, n.run("status").stderr, "workers may still run")
	n.start()
}

func TestCheckKnowsTheWordsOfOtherTools(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\ntp = 2\ngpus = [0]\nport = 9\n[keys.k]\nkey = 'sk-MARKER'")
	o := n.run("check")
	expect.Contains(t, o.stderr, "did you mean tensor_parallel", "did you mean devices", "listen in [gateway]", "a file of its own")
	expect.Lacks(t, o.stderr, "MARKER")
	n.configure("[models.m]\nmodel = '/no/such'")
	expect.Contains(t, n.run("check").stderr, "/no/such, which does not exist")
}

// lines starts a command and returns a function that reads its output up to the line that holds a text.
func lines(t *testing.T, cmd *exec.Cmd) (until func(string) string) {
	t.Helper()
	stdout, err := cmd.StdoutPipe()
	expect.OK(t, err)
	cmd.Stderr = cmd.Stdout
	expect.OK(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Signal(syscall.SIGTERM); _ = cmd.Wait() })
	scanner := bufio.NewScanner(stdout)
	return func(text string) string {
		t.Helper()
		var read []string
		for scanner.Scan() {
			if read = append(read, scanner.Text()); strings.Contains(scanner.Text(), text) {
				return scanner.Text()
			}
		}
		t.Fatalf("the output ended without %q:\n%s", text, strings.Join(read, "\n"))
		return ""
	}
}

func TestLogsAndEventsAreFollowedAcrossARestart(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\nenv.ENGINESIM_SCRIPT = '$DIR/script'")
	n.write("script", "say:first life\nsay:second life\n")
	n.start()
	log, events := lines(t, n.command("logs", "-f")), lines(t, n.command("events", "-f", "--json"))
	log("first life")
	events(`"kind":"ready"`)
	expect.OK(t, syscall.Kill(n.worker("m/0").PID, syscall.SIGKILL))
	log("attempt 2")
	log("second life")
	events(`"kind":"crashed"`)
}

// private runs `launcherctl serve` with a state folder inside the node's.
func (n *node) private(args ...string) *exec.Cmd {
	n.setenv("TMPDIR=" + n.dir)
	return n.command(append([]string{"serve"}, args...)...)
}

func TestServePrintsACurlLineThatAnswersAndEndsOnAnInterrupt(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip(err)
	}
	n := newNode(t, "")
	n.write("script", "fail:port-in-use\n\n")
	n.setenv("ENGINESIM_SCRIPT=" + n.path("script"))
	cmd := n.private("org/it's", "--replicas", "2", "--args", "--seed 1", "--", "--max-num-seqs", "4")
	curl := exec.Command("sh", "-c", lines(t, cmd)("curl "))
	curl.Env = n.env
	expect.Equal(t, "the model that answers", gjson.Get(execute(t, curl).stdout, "model").Str, "org/it's")
	expect.Contains(t, strings.Join(n.engines()[1].Args, " "), "--seed 1 --max-num-seqs 4")

	plain := exec.Command(program("launcherctl"), "status")
	plain.Env = n.env
	expect.Contains(t, execute(t, plain).stdout, "org/it's/1")

	expect.OK(t, cmd.Process.Signal(syscall.SIGINT))
	expect.OK(t, cmd.Wait())
	left, _ := filepath.Glob(n.path("launcherd-*"))
	expect.Equal(t, "folders left", left, nil)
}

func TestServesWorkersDieWithItEvenBySIGKILL(t *testing.T) {
	t.Parallel()
	for _, victim := range []string{"launcherctl", "launcherd"} {
		t.Run(victim, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, "")
			n.setenv("ENGINESIM_FAULTS=children")
			cmd := n.private("org/m")
			lines(t, cmd)("curl ")
			expect.Equal(t, "processes", len(n.processes()), 3)
			pid := cmd.Process.Pid
			if victim == "launcherd" {
				pid = childrenOf(t, pid)[0]
			}
			launcherd := childrenOf(t, cmd.Process.Pid)[0]
			shim := childrenOf(t, launcherd)[0]
			expect.OK(t, syscall.Kill(pid, syscall.SIGKILL))
			n.await("nothing is left", func() bool {
				folders, _ := filepath.Glob(n.path("launcherd-*"))
				return len(n.processes()) == 0 && !alive(launcherd) && !alive(shim) && len(folders) == 0
			})
		})
	}
}

func TestServeExplainsAFailedStartAndKeepsItsLog(t *testing.T) {
	t.Parallel()
	n := newNode(t, "")
	n.setenv("ENGINESIM_FAULTS=fail:kv-cache-too-small")
	o := execute(t, n.private("org/m"))
	expect.Equal(t, "exit status", o.code, 1)
	expect.Contains(t, o.stderr, "--max-model-len 256")
	_, path, _ := strings.Cut(o.stderr, "Its whole log is in ")
	log, err := os.ReadFile(strings.TrimSpace(path))
	expect.OK(t, err)
	expect.Contains(t, string(log), "Engine core initialization failed")

	taken, _ := decoy(t, "127.0.0.1:0")
	o = execute(t, n.private("org/m", "--listen", taken))
	expect.Equal(t, "exit status", o.code, 1)
	expect.Contains(t, o.stderr, "cannot serve on "+taken, "--listen")
}

func TestStrangersSeeStatusAndOnlyOperatorsMore(t *testing.T) {
	t.Parallel()
	if os.Getuid() != 0 {
		t.Skip("acting as other users needs root")
	}
	n := newNode(t, "[models.m]\nmodel = 'org/m'\nenv.ENGINESIM_FAULTS = 'fail:model-not-found'")
	expect.OK(t, os.Chmod(filepath.Dir(n.dir), 0o755))
	n.start()
	line := n.awaitWorker("m/0", in(fleet.Failed)).ErrorLine
	as := func(user syscall.Credential, command string) outcome {
		cmd := exec.Command(program("launcherctl"), command, "--socket", n.path("state/control.sock"))
		cmd.Env, cmd.SysProcAttr = n.env, &syscall.SysProcAttr{Credential: &user}
		return execute(t, cmd)
	}

	stranger := syscall.Credential{Uid: 65534, Gid: 65534}
	status := as(stranger, "status")
	expect.Contains(t, status.stdout, "m/0 failed to start")
	expect.Lacks(t, status.stdout, line)
	for _, command := range []string{"logs", "events", "start", "stop", "restart"} {
		o := as(stranger, command)
		expect.Equal(t, "exit status of a stranger's "+command, o.code, 1)
		expect.Contains(t, o.stderr, "only for root")
	}
	expect.Equal(t, "the mode of the records", modeOf(t, n.path("state/workers")), 0o750)

	member := stranger
	for gid := range uint32(100) { // more groups than are asked for at first
		member.Groups = append(member.Groups, 1000+gid)
	}
	member.Groups = append(member.Groups, uint32(os.Getgid()))
	expect.Contains(t, as(member, "logs").stdout, "Repo id must be")
	expect.Equal(t, "what a member's stop says", as(member, "stop").stdout, "m is stopped\n")
}
