package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// expect checks that there is one problem for each pattern, in order, and that
// none holds a MARKER. In a pattern, " … " stands for any text.
func expect(t *testing.T, err error, dir string, patterns ...string) {
	t.Helper()
	problems, _ := errors.AsType[Problems](err)
	if len(problems) != len(patterns) {
		t.Errorf("want %q, got:\n%v", patterns, err)
		return
	}
	for i, pattern := range patterns {
		got := strings.ReplaceAll(problems[i].String(), dir+"/", "")
		if !regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(pattern), " … ", ".*")).MatchString(got) || strings.Contains(got, "MARKER") {
			t.Errorf("want %s\n got %s", pattern, got)
		}
	}
}

func refused(t *testing.T, tree files, patterns ...string) {
	t.Helper()
	dir := home(t, tree)
	_, err := Load(dir + "/main.toml")
	expect(t, err, dir, patterns...)
}

// eachRefused checks files that have one fault each.
func eachRefused(t *testing.T, start string, cases map[string]string) {
	t.Helper()
	for text, pattern := range cases {
		refused(t, files{"main.toml": start + text}, pattern)
	}
}

func TestAllProblemsComeAtOnceEachOnItsOwnLine(t *testing.T) {
	refused(t, files{
		"main.toml": `[models]
inline = { model = "a", replicas = 0,
  queue = { max_wait = 30 } }
dotted.model = "b"
dotted.queue.max_bytes = 64
long.args = '''
--port 1
--uds x
'''
long.devices = [
  1, 1]
long.model = "c"
long.env_file = "secrets.env"
`,
		"conf.d/a.toml": "\n\noops",
		"conf.d/b.toml": "[models.empty]",
		"secrets.env":   "A=1\nMARKER\nB='MARKER\nVLLM_API_KEY=MARKER",
	},
		"main.toml:2: models.inline.replicas must be",
		`main.toml:3: models.inline.queue.max_wait needs a unit: write "30s" for seconds, "30m" for minutes or "30ms" for milliseconds`,
		`main.toml:5: models.dotted.queue.max_bytes needs a unit: write "64MiB"`,
		"main.toml:6: … --port … listen in [gateway]",
		"main.toml:6: … --uds",
		"main.toml:10: … GPU 1 twice",
		"conf.d/a.toml:3: ",
		"conf.d/b.toml:1: models.empty does not say what to serve",
		"secrets.env:2: expected NAME=value",
		"secrets.env:3: expected NAME=value",
		"secrets.env:4: VLLM_API_KEY cannot be set",
	)
}

func TestD6ADotInANameShowsTheQuotedForm(t *testing.T) {
	eachRefused(t, "\n", map[string]string{
		"[models.qwen2.5-7b]\nmodel = 'a'":   `:2: … write [models."qwen2.5-7b"]`,
		"[models.v1.2.3]\nmodel = 'a'":       `:2: … write [models."v1.2.3"]`,
		"[runtimes.v0.33]\ncommand = 'vllm'": `:2: … write [runtimes."v0.33"]`,
		"[models.org/name]":                  `:2: … needs quotes`,
	})
	c, _ := load(t, files{"main.toml": "[models.\"qwen2.5-7b\"]\nmodel = 'a'"})
	equal(t, c.Models[0].Name, "qwen2.5-7b")
}

func TestD7AMisplacedOrMisspeltKeyNamesTheRightOne(t *testing.T) {
	eachRefused(t, gemma, map[string]string{
		"state_dir = 'x'":                         ":3: … at the top of the file",
		"max_body = '1MiB'":                       ":3: … it belongs in [gateway]",
		"max_wait = '1s'":                         ":3: … in [models.NAME.queue]",
		"max_concurency = 1":                      ":3: … did you mean max_concurrency, which belongs in [models.NAME.admission] or in [keys.NAME]?",
		"replica = 2":                             ":3: … did you mean replicas?",
		"Tensor-Parallel = 2":                     ":3: … did you mean tensor_parallel?",
		"tensor_parallel_size = 2":                ":3: … did you mean tensor_parallel?",
		"max_model_len = 2":                       ":3: … put --max-model-len in args",
		"HF_TOKEN = 'MARKER'":                     ":3: … env table",
		"[models.gemma.speculativ]\nmodel = 'a'":  ":3: … did you mean speculative?",
		"[models.gemma.queue]\nreplicas = 2":      ":4: … in [models.NAME]",
		"[models.gemma.env]\nreplicas = 2":        ":4: … wrong table … in [models.NAME]",
		"[models.gemma.speculative]\nargs = '-x'": ":4: … wrong table … in [models.NAME]",
		"[model.b]\nmodel = 'b'":                  ":3: … did you mean models?",
		"[admission]":                             ":3: … in [models.NAME]",
	})
}

func TestTheGatewayHasNoMoreAddressesThanSystemdStores(t *testing.T) {
	load(t, files{"main.toml": "gateway.listen = [" + strings.Repeat("0, ", 60) + "]"})
	refused(t, files{"main.toml": "gateway.listen = [" + strings.Repeat("0, ", 61) + "]"}, "the limit is 60")
}

func TestABadValueSaysWhatIsWanted(t *testing.T) {
	eachRefused(t, "", map[string]string{
		"gateway = 1":                                          "must be a table",
		"gateway.listen = []":                                  "at least one address",
		"gateway.listen = '::1:80'":                            `"[::1]:8000"`,
		"gateway.listen = 'localhost:70000'":                   "up to 65535",
		"gateway.listen = [80, '127.0.0.1:80']":                "twice",
		"gateway.listen = ':80'":                               `set auth = "none"`,
		"gateway.listen = 'node7:80'":                          `set auth = "none"`,
		"gateway.listen = 'unix:/s'\ncontrol_socket = '/s'":    "is the control socket",
		"gateway.auth = 'basic'":                               `must be "none"`,
		"gateway.max_body = '1,5GiB'":                          `such as "64MiB"`,
		"metrics.host = '0.0.0.0:9000'":                        "no port",
		"state_dir = ''":                                       "not empty",
		"runtimes.r.command = 'vllm serve'":                    `ends in "serve"`,
		"runtimes.r.command = 'HF_TOKEN=MARKER vllm'":          "move that to env",
		"runtimes.r.command = []":                              "must be a program",
		"runtimes.'../r'.command = 'vllm'":                     "cannot name a runtime",
		"models.m = 'org/m'":                                   "must be a table",
		"models.m.model = 'https://huggingface.co/org/m/tree'": `write "org/m"`,
		"models.m.model = 'org/m --api-key MARKER'":            "no flags",
		"models.'a b'.model = 'm'":                             "white space",
	})
	eachRefused(t, gemma, map[string]string{
		"replicas = 257":                           "from 1 to 256",
		"replicas = 1.5":                           "whole number",
		"tensor_parallel = 'fill'":                 `or "auto"`,
		"stall_timeout = '-1s'":                    "above zero",
		"memory = 0.1":                             `write "10%"`,
		"memory = 6":                               "needs a unit",
		"memory = '101%'":                          "at most 100%",
		"devices = []":                             "is empty",
		"devices = ['GPU-1']":                      "GPU numbers",
		"runtime = 'defalt'":                       `did you mean "default"?`,
		"aliases = 'llama3:8b'":                    "reserved",
		"aliases = \"a\\u0007\"":                   "does not print",
		"speculative = '{method: 1}'":              "JSON object",
		"speculative = false":                      "must be a table",
		"routing.policy = 'sticky'":                "the choices are cache-aware, least-loaded, round-robin",
		"args = ['--api-key MARKER']":              "one word",
		"args = [true]":                            "array of strings",
		"args = 'vllm serve org/other'":            `serves "org/other", but the model is "org/gemma"`,
		"args = 'A=MARKER vllm serve'":             "move it to env",
		"env = ['HF_TOKEN=MARKER']":                "must be a table",
		"env = { 'HF_TOKEN=MARKER' = '' }":         "only letters",
		"env.A = ['MARKER']":                       "must be a string",
		"env.CUDA_VISIBLE_DEVICES = 0":             "devices key",
		"env.VLLM_API_KEY = 'MARKER'":              "launcherctl key add",
		"args = '--api-key MARKER'":                "launcherctl key add",
		"args = '--ssl-certfile c.pem'":            "tls_cert and tls_key",
		"env_file = 'absent'":                      "cannot read absent: no such file",
		"replicas = 3\ndevices = '0, 1'":           ":4: … lists 2, and the model needs 3",
		"tensor_parallel = 2\nargs = '-tp 4'":      ":3: … is 2, but … --tensor-parallel-size 4",
		"tensor_parallel = 'auto'\nargs = '-tp 4'": ":3: … is auto, but",
		"data_parallel = 2\nargs = '-dpl 4'":       ":4: … more than the data-parallel size",

		"memory = '1GiB'\nargs = '--device-memory-utilization .5'":   ":3: … both set",
		"memory = '1GiB'\nargs = '--kv-cache-memory-bytes 1G'":       ":3: … no room",
		"speculative.method = 'ngram'\nargs = '--spec-method ngram'": ":3: … keep one",
	})
}

func TestASyntaxErrorGivesTheMendAndNeverTheText(t *testing.T) {
	eachRefused(t, gemma, map[string]string{
		"env.HF_TOKEN = MARKER\n":             ":3: … in quotes",
		"env.HF_TOKEN = 1MARKER\n":            ":3: … in quotes",
		"env = { A = 'a' B = 'MARKER' }\n":    ":3: expected a comma",
		"env.HF_TOKEN = \"MARKER\nx = 1":      ":3: a string is still open",
		"env.HF_TOKEN = \"\\MARKER\"\n":       ":3: a backslash",
		"args = \"--hf-token MARKER \\\n-x\"": ":3: … '''",
		"args = '''MARKER":                    ":3: the file ends",
		"MARKER\nx = 1":                       ":3: expected key = value",
		"runtime = “next”\n":                  ":3: … curly quotes",
		"runtime =\u00a0'next'\n":             ":3: … no-break space",
		"# caf\xe9\n":                         ":3: … save the file as UTF-8",
		"model = 'again'\n":                   ":3: models.gemma.model is already given",
		"\n[models.gemma]\n":                  ":4: models.gemma is already given",
	})
}

func TestWhatIsGivenTwiceNamesBothPlaces(t *testing.T) {
	refused(t, files{
		"main.toml":     gemma + "aliases = ['chat']\n[gateway]\nlisten = 1",
		"conf.d/a.toml": "gateway.max_body = '1MB'\ngateway.listen = 2\n" + gemma,
		"conf.d/b.toml": "[models.b]\nmodel = 'b'\nargs = '--served-model-name gemma --lora-modules chat=/x'",
	},
		"conf.d/a.toml:2: gateway.listen is already given at main.toml:5",
		"conf.d/a.toml:3: models.gemma is already given at main.toml:1",
		`conf.d/b.toml:3: "gemma" is an alias of model "b", and already the name of model "gemma" at main.toml:1`,
		`conf.d/b.toml:3: "chat" is a LoRA adapter of model "b", and already an alias of model "gemma" at main.toml:3`,
	)
}

func TestEveryLimitIsNamedWhenPassed(t *testing.T) {
	numbered := func(format string, n int) string {
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, format, i)
		}
		return text.String()
	}
	eachRefused(t, "", map[string]string{
		strings.Repeat("#", maxFileBytes+1):                      "limit of 1 MiB",
		"a = " + strings.Repeat("{a = ", 100):                    "100 levels",
		numbered("models.m%d.model = 'm'\n", maxNamed+1):         ":257: there are more than 256 models",
		gemma + "args = '" + strings.Repeat("-x ", 4097) + "'":   "more than 4096 words",
		gemma + "aliases = [" + strings.Repeat("1,", 4097) + "]": "at most 4096 items",
		gemma + "aliases = '" + strings.Repeat("é", 201) + "'":   "longer than 200",
	})
	dir := home(t, files{"main.toml": numbered("key%d = 1\n", 2*maxProblems)})
	_, err := Load(dir + "/main.toml")
	if lines := strings.Split(err.Error(), "\n"); len(lines) != maxProblems+1 || !strings.Contains(lines[maxProblems], "stopped after 200") {
		t.Errorf("got %d lines, the last being %s", len(lines), lines[len(lines)-1])
	}
}
