package e2e

import (
	"bufio"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/expect"
)

// add runs `launcherctl add` in the node's folder, with text on its standard input.
func (n *node) add(text string, args ...string) outcome {
	cmd := n.command(append([]string{"add"}, args...)...)
	cmd.Dir, cmd.Stdin = n.dir, strings.NewReader(text)
	return execute(n.t, cmd)
}

func (n *node) confFiles() (names []string) {
	entries, _ := os.ReadDir(n.path("conf.d"))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestACommandIsAddedAppliedAskedAndRemoved(t *testing.T) {
	t.Parallel()
	const token, key = `hf_it's-a-$ecret"x`, "an-api-key"
	n := serve(t, "")
	n.write("t.jinja", "")
	o := n.add("", "qwen2.5", "--", "HF_TOKEN="+token, "vllm", "serve", "org/m", "--port", "9", "--api-key", key,
		"--served-model-name", "chat", "--chat-template", "t.jinja", "--default-chat-template-kwargs", `{"a": "$(touch ran)"}`)
	expect.Equal(t, "exit status", o.code, 0)
	expect.Contains(t, o.stdout, "--port 9: left out", "--api-key: left out", "HF_TOKEN: is now in", "launcherctl apply --config")
	expect.Equal(t, "modes", []os.FileMode{modeOf(t, n.path("conf.d/qwen2.5.toml")), modeOf(t, n.path("conf.d/qwen2.5.env"))}, []os.FileMode{0o644, 0o600})

	for _, early := range [][]string{{"chat", "qwen2.5", "hello"}, {"logs", "qwen2.5"}, {"status"}} {
		expect.Contains(t, n.run(early...).all(), "the configuration has changed", "`launcherctl apply` then serves it")
	}

	n.ctl("apply")
	answered(t, n.complete("chat", "hello"), http.StatusOK)
	engine := n.engine("qwen2.5/0")
	expect.Equal(t, "what the engine got", []string{flagValue(engine.Args, "--chat-template"), flagValue(engine.Args, "--default-chat-template-kwargs"), engine.Env["HF_TOKEN"]},
		[]string{n.path("t.jinja"), `{"a": "$(touch ran)"}`, token})
	shown := o.all() + n.read("conf.d/qwen2.5.toml") + strings.Join(engine.Args, " ")
	expect.Lacks(t, shown, "ecret")
	expect.Lacks(t, shown+n.read("conf.d/qwen2.5.env"), key)

	expect.Equal(t, "files removed", gjson.Get(n.ctl("remove", "qwen2.5", "--json"), "removed.#").Int(), 2)
	expect.Equal(t, "files left", n.confFiles(), []string{"test.toml"})
	n.ctl("apply")
	answered(t, n.complete("chat", "hello"), http.StatusNotFound)
}

func TestAUnitKeepsItsOwnVLLMAndOtherFormsNeedNoDaemon(t *testing.T) {
	t.Parallel()
	n := newNode(t, "")
	n.write("venv/bin/.keep", "")
	expect.OK(t, os.Symlink(program("enginesim"), n.path("venv/bin/vllm")))
	n.write("vllm.service", "[Service]\nEnvironment=SEED=7\nExecStart=$DIR/venv/bin/vllm serve org/unit --seed ${SEED}\n")
	n.write("v.yaml", "model: org/yaml\nport: 9\nseed: 8\n")
	for _, o := range []outcome{
		n.add("", "unit", "vllm.service"),
		n.add("", "yaml", "v.yaml"),
		n.add("$ vllm serve org/pasted \\\n  --seed 9 # nine\n", "pasted"),
		n.add("", "quoted", "--runtime", "default", "--", "docker run -p 9:9 vllm/vllm-openai org/quoted --seed 10"),
	} {
		expect.Equal(t, "exit status of "+o.all(), o.code, 0)
	}
	expect.Contains(t, n.ctl("plan"), n.path("venv/bin/vllm")+" serve org/unit")
	n.start()
	for model, seed := range map[string]string{"unit": "7", "yaml": "8", "pasted": "9", "quoted": "10"} {
		answered(t, n.complete(model, "hello"), http.StatusOK)
		expect.Equal(t, model+"'s seed", gjson.Get(n.ctl("plan", "--json"), `workers.#(model=="`+model+`").argv|@reverse|0`).String(), seed)
	}
}

func TestARefusedAddLeavesNothingAndReplacesNothing(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\naliases = 'chat'\n")
	n.write("conf.d/old.env", "the operator's")
	for command, says := range map[string]string{
		"m -- vllm serve org/x":                                           "already names a model, at " + n.path("conf.d/test.toml:1"),
		"test -- vllm serve org/x":                                        "test.toml already exists",
		"old -- HF_TOKEN=t vllm serve org/x":                              "old.env already exists",
		"../x -- vllm serve org/x":                                        "cannot name",
		"x -- HF_TOKEN=t vllm serve org/x --served-model-name chat":       "already an alias",
		"x -- HF_TOKEN=t vllm serve org/x --gpu-memory-utilization 90":    "at most 1",
		"x --runtime gone -- vllm serve org/x":                            "no runtime",
		"x -- HF_TOKEN=ends-in\\ vllm serve org/x":                        "would not be valid",
		"x vllm serve org/x":                                              "after --",
		"x vllm serve org/x --port 9":                                     "after --",
		"-- vllm serve org/x":                                             "name the model first",
		"x org/x":                                                         "add x -- vllm serve org/x",
		"x --config " + n.path("absent.toml") + " -- vllm serve org/x -x": "make it first",
	} {
		o := n.add("", strings.Fields(command)...)
		expect.Equal(t, "exit status of "+command, o.code, 2)
		expect.Contains(t, o.stderr, says)
	}
	dry := n.add("", "x", "--dry-run", "--json", "--", "HF_TOKEN=t vllm serve org/x --port 9")
	expect.Equal(t, "a dry run", gjson.Get(dry.stdout, "[written,secrets.0,notes.0.what]").Raw, `[false,"HF_TOKEN","--port 9"]`)
	expect.Equal(t, "files", n.confFiles(), []string{"old.env", "test.toml"})
}

func TestAFirstAddMakesTheUsersConfiguration(t *testing.T) {
	if _, err := os.Stat("/etc/launcherd/launcherd.toml"); err == nil {
		t.Skip("this machine has a configuration, which add would use")
	}
	t.Parallel()
	n := newNode(t, "")
	add := func(args ...string) string {
		cmd := exec.Command(program("launcherctl"), append([]string{"add", "m"}, args...)...)
		cmd.Env = n.env
		return execute(t, cmd).all()
	}
	expect.Contains(t, add("--dry-run", "--", "vllm serve org/m")+add("--", "vllm serve org/m -tp 0"), "[models.m]", "would not be valid")
	if _, err := os.Stat(n.path(".config")); err == nil {
		t.Error("a configuration is made for a model that is not added")
	}
	expect.Contains(t, add("--", "vllm serve org/m"), ".config/launcherd/conf.d/m.toml", "launcherd  ", "runtime install")
	expect.Contains(t, n.ctl("check", "--config", n.path(".config/launcherd/launcherd.toml")), "1 model")
}

func TestRemoveDeletesOnlyAModelsOwnFiles(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\n")
	refused := func(name, says string) {
		t.Helper()
		before, o := n.confFiles(), n.run("remove", name)
		expect.Equal(t, "exit status and files", []any{o.code, n.confFiles()}, []any{2, before})
		expect.Contains(t, o.stderr, says)
	}
	n.ctl("add", "added", "--", "docker run -e HF_TOKEN=t image org/a --served-model-name chat")
	made := n.read("conf.d/added.toml")
	refused("m", "test.toml:1")
	refused("chat", `alias of the model "added"`)
	refused("aded", `did you mean "added"?`)
	n.write("conf.d/added.toml", made+"[models.more]\nmodel = 'org/more'")
	refused("added", "also holds models.more")
	n.write("conf.d/added.toml", made)
	for _, use := range []string{"runtime = 'for-added'", "env_file = 'added.env'"} {
		n.configure("[models.m]\nmodel = 'org/m'\n" + use)
		refused("added", "test.toml:3")
	}
	n.configure("[models.m]\nreplicas = 0")
	n.write("conf.d/added.toml", strings.Replace(made, "aliases", "aliasses", 1))
	n.ctl("remove", "added")
	expect.Equal(t, "files", n.confFiles(), []string{"test.toml"})
}

// The Python here stands in for the hub's library, which preflight's own tests run.
func TestPullShowsProgressAndExplainsAFailure(t *testing.T) {
	t.Parallel()
	n := newNode(t, "[models.m]\nmodel = 'org/m'\nenv = { HF_HUB_OFFLINE = 0, HF_HOME = '$DIR/hf' }\n[models.local]\nmodel = '$DIR'")
	n.setenv("PATH=" + n.path("bin") + ":" + os.Getenv("PATH"))
	reports := func(lines string) {
		n.write("bin/python3", "#!/bin/sh\ncat >$DIR/job; echo $HF_HOME >>$DIR/job; "+lines)
		expect.OK(t, os.Chmod(n.path("bin/python3"), 0o755))
	}
	reports(`echo '{"done": 250, "total": 1000}'; until [ -e $DIR/seen ]; do sleep 0.02; done; echo '{"done": 1000, "total": 1000, "detail": "abc"}'`)
	cmd := n.command("pull", "org/m", "--revision", "v2", "--json")
	var stdout strings.Builder
	cmd.Stdout = &stdout
	stderr, err := cmd.StderrPipe()
	expect.OK(t, err)
	expect.OK(t, cmd.Start())
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if expect.Lacks(t, lines.Text(), "\x1b"); strings.Contains(lines.Text(), "fetching org/m: 25%, 250 B of 1.0 kB") {
			n.write("seen", "")
		}
	}
	expect.OK(t, cmd.Wait())
	expect.Equal(t, "the result", gjson.Get(stdout.String(), "[model,fetched.0.downloaded,fetched.0.folder]").Raw,
		`["m",1000,"`+filepath.Join(n.dir, "hf/hub/models--org--m/snapshots/abc")+`"]`)
	expect.Contains(t, n.read("job"), `"revision":"v2"`, n.path("hf"))

	for report, says := range map[string]string{
		`{"failure": "gated"}`: "accept its terms",
		`{"failure": "no room", "total": 9000, "free": 10, "folder": "/d"}`: "needs 9.0 kB more",
		`{"failure": "unable", "detail": "no library"}`:                     "no library",
	} {
		reports("echo '" + report + "'; exit 1")
		o := n.run("pull", "m")
		expect.Equal(t, "exit status", o.code, 1)
		expect.Contains(t, o.stderr, says)
	}
	expect.Contains(t, n.ctl("pull", "local"), "no weights to pull")
	expect.Contains(t, n.run("pull", "org/other").stderr, "downloads are off")
	expect.Contains(t, n.run("pull", "locl").stderr, `did you mean "local"?`)
	for _, mistaken := range []string{"org/m/tree/main", "./absent", "https://huggingface.co/org/m"} {
		o := n.run("pull", mistaken)
		expect.Equal(t, "exit status", o.code, 2)
		expect.Contains(t, o.stderr, "ORGANIZATION/NAME")
	}
}
