package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"

	"launcherd/internal/fleet"
	"launcherd/internal/paths"
)

// files maps paths to their text.
type files map[string]string

// gemma begins a file; what is appended to it starts on line 3.
const gemma = "[models.gemma]\nmodel = 'org/gemma'\n"

// home makes a home folder that holds the files and, on PATH, a vllm.
func home(t testing.TB, tree files) string {
	t.Helper()
	dir := t.TempDir()
	t.Setenv("HOME", dir)
	t.Setenv("PATH", filepath.Join(dir, "bin"))
	for _, name := range []string{"XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME"} {
		t.Setenv(name, "")
	}
	write(t, dir, files{"bin/vllm": ""})
	write(t, dir, tree)
	return dir
}

func write(t testing.TB, dir string, tree files) {
	t.Helper()
	for name, text := range tree {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o700)); err != nil {
			t.Fatal(err)
		}
	}
}

func load(t *testing.T, tree files) (c *Config, dir string) {
	t.Helper()
	dir = home(t, tree)
	c, err := Load(filepath.Join(dir, "main.toml"))
	if err != nil {
		t.Fatal(err)
	}
	return c, dir
}

func loadGemma(t *testing.T, keys string) fleet.Model {
	t.Helper()
	c, _ := load(t, files{"main.toml": gemma + keys})
	return c.Models[0]
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(Config{}), cmpopts.IgnoreFields(Config{}, "Snapshot"), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

// withoutSystemRuntime skips a test of what happens when launcherd has installed no default runtime.
func withoutSystemRuntime(t *testing.T) {
	t.Helper()
	if _, err := os.Stat(filepath.Join(paths.SystemRuntimes, defaultRuntime)); err == nil {
		t.Skip("this machine has a default runtime")
	}
}

func TestOnlyModelIsRequired(t *testing.T) {
	const engine = ".local/share/launcherd/runtimes/default/bin/vllm"
	c, dir := load(t, files{"main.toml": gemma, engine: ""})
	equal(t, c, &Config{
		Path:          dir + "/main.toml",
		StateDir:      dir + "/.local/state/launcherd",
		ControlSocket: dir + "/.local/state/launcherd/control.sock",
		Gateway:       Gateway{Listen: []fleet.Address{{Network: "tcp", Addr: "127.0.0.1:8000"}}, MaxBody: 64 << 20},
		Metrics:       Metrics{Host: "127.0.0.1", FirstPort: 18081},
		Sysfs:         "/sys",
		Models: []fleet.Model{{
			Name: "gemma", Source: "org/gemma", Replicas: 1, Dir: dir, StallTimeout: 2 * time.Minute,
			Runtime:  fleet.Runtime{Name: "default", Command: []string{dir + "/" + engine}, Transport: "unix"},
			Parallel: fleet.Parallel{Tensor: 1, Pipeline: 1, Data: 1, Context: 1},
			Limits:   fleet.Limits{Policy: fleet.CacheAware, MaxWaiting: 8, QueueRequests: 10000, QueueBytes: 2 << 30, QueueWait: 10 * time.Minute},
		}},
	})
}

const everything = `# Every key.
state_dir = "~/state"
control_socket = "run/control.sock"
[gateway]
listen = ["0.0.0.0:0", "[::1]:8000", 8001, "unix:/run/gateway.sock"]
max_body = "1.5 MiB"
auth = "none"
[metrics]
host = "::"
first_port = 9000
[devices]
topology = "topo.txt"
[runtimes.next]
kind = "vllm"
command = "./bin/vllm --verbose"
transport = "TCP"
env = { A = "runtime", B = "runtime", ARCH = 9.0 }
env_file = "runtime.env"
[models."org/qwen2.5"]
model = "weights"
runtime = "next"
aliases = ["chat"]
replicas = "Fill"
tensor_parallel = "AUTO"
pipeline_parallel = 2
data_parallel = 2
devices = [3, 2, 1, 0]
memory = "12.5%"
args = """
--max-num-seqs 128 \
  --served-model-name org/qwen2.5 old
"""
env_file = "model.env"
env = { B = 2, D = false, MY_TOKEN = "t" }
speculative = { method = "ngram" }
stall_timeout = "1h 30m"
load = "always"
admission = { max_waiting_requests = 4, max_concurrency = 64 }
queue = { max_requests = 0, max_bytes = "1GB", max_wait = "5s" }
routing.policy = "least-loaded"
`

func TestEveryKeyReadsTheSameHoweverTheFileWasSaved(t *testing.T) {
	crlf := func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") }
	for name, save := range map[string]func(string) string{
		"clean": func(s string) string { return s },
		"CRLF":  crlf,
		"BOM":   func(s string) string { return "\ufeff" + s },
		"UTF-16": func(s string) string {
			s, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf(s))
			return s
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, dir := load(t, files{
				"main.toml":           save(everything),
				"runtime.env":         save("A=file\n\n# note\nexport C=\"pa$SS #1\" # note\n"),
				"model.env":           save("D=file\nE = ${HOME}/é"),
				"weights/config.json": "",
			})
			equal(t, c, &Config{
				Path: dir + "/main.toml", StateDir: dir + "/state", ControlSocket: dir + "/run/control.sock", Topology: dir + "/topo.txt", Sysfs: "/sys",
				Gateway: Gateway{MaxBody: 3 << 19, Listen: []fleet.Address{
					{Network: "tcp", Addr: "0.0.0.0:0"}, {Network: "tcp", Addr: "[::1]:8000"},
					{Network: "tcp", Addr: "127.0.0.1:8001"}, {Network: "unix", Addr: "/run/gateway.sock"},
				}},
				Metrics: Metrics{Host: "::", FirstPort: 9000},
				Models: []fleet.Model{{
					Name: "org/qwen2.5", Source: dir + "/weights", Aliases: []string{"chat", "old"}, Dir: dir,
					Runtime:  fleet.Runtime{Name: "next", Command: []string{dir + "/bin/vllm", "--verbose"}, Transport: "tcp"},
					Replicas: fleet.Fill, Parallel: fleet.Parallel{Tensor: fleet.Auto, Pipeline: 2, Data: 2, Context: 1},
					Devices: []int{3, 2, 1, 0}, Memory: fleet.Share{Fraction: 0.125},
					Args:  []string{"--max-num-seqs", "128", "--pipeline-parallel-size", "2", "--data-parallel-size", "2"},
					Flags: fleet.Flags{MaxNumSeqs: 128, Speculates: true},
					Env: fleet.Env{
						"A": {Text: "runtime"}, "ARCH": {Text: "9.0"}, "B": {Text: "2"}, "C": {Text: "pa$SS #1", Secret: true},
						"D": {Text: "0"}, "E": {Text: "${HOME}/é", Secret: true}, "MY_TOKEN": {Text: "t", Secret: true},
					},
					Speculative: `{"method":"ngram"}`, StallTimeout: 90 * time.Minute,
					Limits: fleet.Limits{Policy: fleet.LeastLoaded, Detector: fleet.AIMD, MaxWaiting: 4, MaxConcurrency: 64, QueueBytes: 1e9, QueueWait: 5 * time.Second},
				}},
			})
		})
	}
}

func TestModelsComeInTheOrderWrittenWithPathsFromTheirOwnFile(t *testing.T) {
	c, dir := load(t, files{
		"main.toml":         "models.z.model = './z'\nmodels.a.model = 'org/a'",
		"conf.d/20.toml":    "\n[models.b]\nmodel = './b'\nruntime = 'r'",
		"conf.d/10.toml":    "[models.y]\nmodel = '~/y'",
		"conf.d/30.toml":    "[runtimes.r]\ncommand = 'vllm'",
		"conf.d/.#20.toml":  "junk",
		"conf.d/20.toml.gz": "junk",
	})
	var sources []string
	for _, m := range c.Models {
		sources = append(sources, m.Source)
	}
	equal(t, sources, []string{dir + "/z", "org/a", dir + "/y", dir + "/conf.d/b"})
	equal(t, c.Locate("b", "no room").String(), dir+"/conf.d/20.toml:2: no room")
}

func TestNoFileGivesDefaultsAndNoModels(t *testing.T) {
	dir := home(t, nil)
	c, err := Load("")
	if err != nil || c.Path != "" || len(c.Models)+len(c.Warnings) > 0 || !strings.HasPrefix(c.ControlSocket, dir) {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestOnlyTheSystemFileGetsTheSystemFolders(t *testing.T) {
	n, err := newNode(paths.SystemConfig)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, []string{n.StateDir, n.ControlSocket}, []string{paths.SystemState, paths.SystemSocket})
}

func TestFindPrefersTheUsersFile(t *testing.T) {
	dir := home(t, files{".config/launcherd/launcherd.toml": ""})
	equal(t, Find(), dir+"/.config/launcherd/launcherd.toml")
}

func TestTheSocketIsFoundInABrokenConfiguration(t *testing.T) {
	for want, tree := range map[string]files{
		"a/control.sock": {"main.toml": "state_dir = 'a'\nnonsense = 1\n" + gemma + "env_file = 'absent'"},
		"b.sock":         {"main.toml": "oops\ncontrol_socket = 'b.sock'\n[models.x\n"},
		"conf.d/c.sock":  {"main.toml": gemma, "conf.d/c.toml": "control_socket = 'c.sock'"},
	} {
		dir := home(t, tree)
		if got, err := Socket(dir + "/main.toml"); err != nil || got != dir+"/"+want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
	dir := home(t, files{"main.toml": "control_socket = /unquoted"})
	for _, name := range []string{"main.toml", "absent.toml"} {
		if got, err := Socket(dir + "/" + name); err == nil {
			t.Errorf("%s: guessed %s", name, got)
		}
	}
}

func TestAnotherRuntimeChangesOnlyTheModelThatNamesIt(t *testing.T) {
	withoutSystemRuntime(t)
	const next = ".local/share/launcherd/runtimes/next/bin/vllm"
	c, dir := load(t, files{"main.toml": gemma + "[models.b]\nmodel = 'b'\nruntime = 'next'", next: ""})
	equal(t, c.Models[0].Runtime.Command, []string{dir + "/bin/vllm"})
	equal(t, c.Models[1].Runtime.Command, []string{dir + "/" + next})
}

func TestAMissingEngineIsOnlyAWarning(t *testing.T) {
	withoutSystemRuntime(t)
	dir := home(t, files{"main.toml": gemma + "[models.b]\nmodel = 'b'\n[runtimes.old]\ncommand = 'gone/vllm'\n[runtimes.new]"})
	t.Setenv("PATH", "")
	c, err := Load(dir + "/main.toml")
	if err != nil {
		t.Fatal(err)
	}
	equal(t, c.Models[0].Runtime.Command, nil)
	expect(t, Problems(c.Warnings), dir, ":1: vLLM is neither … `launcherctl runtime install`", ":6: … gone/vllm is not a program", `:7: runtime "new" has no command`)
}

func TestACommandKeepsItsSymbolicLink(t *testing.T) {
	dir := home(t, files{"main.toml": gemma + "[runtimes.default]\ncommand = ['./link']"})
	if err := os.Symlink("bin/vllm", dir+"/link"); err != nil {
		t.Fatal(err)
	}
	c, err := Load(dir + "/main.toml")
	if err != nil {
		t.Fatal(err)
	}
	equal(t, c.Models[0].Runtime.Command, []string{dir + "/link"})
}

func FuzzLoad(f *testing.F) {
	f.Add(everything)
	f.Add(gemma + stages)
	f.Add(access)
	f.Add("[models.a.5]\nmodel = {a.b = [{c = 1}]}\n[[runtimes.x]]\n[gateway]\nlisten = [1, 'a']")
	dir := home(f, nil)
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "/dev") || strings.Contains(text, "/proc") {
			t.Skip("an env_file there could block")
		}
		write(t, dir, files{"main.toml": text})
		c, err := Load(dir + "/main.toml")
		problems, ok := errors.AsType[Problems](err)
		if err != nil && !ok {
			t.Fatal(err)
		}
		for _, p := range problems {
			if p.Message == "" || p.File != "" && p.Line == 0 {
				t.Errorf("a problem lacks its line or its message: %+v", p)
			}
		}
		if err == nil {
			checkStagesAreJSON(t, c)
		}
	})
}
