package importer

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"launcherd/internal/paths"

	"github.com/BurntSushi/toml"
	"github.com/google/go-cmp/cmp"
)

const secret = "s3cret-of-the-test"

// machine has the given files, as pairs of a path and a text. Its user is in /proj, and has HF_TOKEN set.
func machine(files ...string) Request {
	disk := fstest.MapFS{}
	for i := 0; i < len(files); i += 2 {
		disk[files[i][1:]] = &fstest.MapFile{Data: []byte(files[i+1])}
	}
	env := map[string]string{"HF_TOKEN": secret, "MODEL": "org/not-for-the-text"}
	return Request{Name: "m", Files: disk, Dir: "/proj", Home: "/home/u",
		Getenv: func(name string) string { return env[name] }, HomeOf: func(user string) string { return "/home/" + user }}
}

// brief puts a model on one line, with "|" between the words of its flags.
func brief(m Model) string {
	parts := []string{m.Source}
	add := func(key string, value any, given bool) {
		if given {
			parts = append(parts, fmt.Sprint(key, "=", value))
		}
	}
	for _, flag := range m.Args {
		parts = append(parts, strings.Join(flag, "|"))
	}
	add("aliases", m.Aliases, len(m.Aliases) > 0)
	add("counts", m.Counts, len(m.Counts) > 0)
	add("devices", m.Devices, m.Devices != nil)
	for _, name := range m.names(false) {
		add(name, m.Env.Get(name), true)
	}
	for _, name := range m.Secrets() {
		add("secret:"+name, m.Env.Get(name), true)
	}
	if m.Own != nil {
		add("runtime", strings.Fields(fmt.Sprint(m.Own.Command, " ", m.Own.Engine, " ", m.Own.Image, " ", strings.Join(append(m.Own.Args, m.Own.Mounts...), " "))), true)
	}
	return strings.Join(parts, " ")
}

func imports(t *testing.T, q Request, file, text, want string, notes ...string) {
	t.Helper()
	m, err := q.Text(strings.NewReader(text), file)
	if err != nil {
		t.Errorf("%v, from:\n%s", err, text)
		return
	}
	if diff := cmp.Diff(want, brief(m)); diff != "" {
		t.Errorf("from:\n%s\n(-want +got)\n%s", text, diff)
	}
	said := fmt.Sprint(m.Notes)
	for _, note := range notes {
		if !strings.Contains(said, note) {
			t.Errorf("%q is not in the notes: %s", note, said)
		}
	}
	if shown := said + m.TOML("m.env"); strings.Contains(shown, secret) {
		t.Errorf("the secret is shown:\n%s", shown)
	}
}

func refuses(t *testing.T, q Request, text, want string) {
	t.Helper()
	_, err := q.Text(strings.NewReader(text), "")
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
		t.Errorf("got %v, want %q, from:\n%.300s", err, want, text)
	}
}

func TestACommandReadsTheSameHoweverItIsPrinted(t *testing.T) {
	const json = `'{"a": "$b #c"}'`
	for _, text := range []string{
		"vllm serve org/m --seed 1 --x JSON",
		"$ vllm serve org/m \\\n>  --seed 1 \\\n>  --x JSON\n",
		"```bash\n# Serve it\npip install -U vllm\nvllm serve org/m \\\n  --seed 1 \\\n  --x JSON\n```",
		"\ufeffvllm serve org/m \\\r\n  --seed 1 \\  \r\n\u00a0\u00a0--x JSON\r\n",
		"vllm serve org/m \\\n  # --enforce-eager \\\n  --seed 1 \\ # the seed's value\n  --x JSON # last",
		"vllm serve org/m\n  --seed 1\n\n  --x JSON \\\n\ncurl localhost:8000",
		"vllm serve org/m \\ --seed 1 \\ --x JSON",
		"vllm serve org/m --seed 1 `# a comment` --x JSON",
		"(venv) u@host:~/x$ vllm serve --model org/m --seed 1 --x JSON",
		"python3 -u -m vllm.entrypoints.openai.api_server --seed 1 --model=org/m --x JSON",
		"sudo -E -u vllm env uv run --with vllm vllm serve 'org/m' --seed 1 --x JSON",
		"nohup vllm serve org/m --port $PORT --seed 1 --x JSON > log 2>&1 &",
		"time conda run -n e vllm serve org/m --port <your port> --seed 1 --x JSON | tee log",
		"#!/bin/bash\nset -eu\nM=org/m\nMORE='--seed 1'\nNONE=\necho vllm serve it\nexec vllm serve \"${M}\" $MORE $NONE --x JSON \"$@\"",
		"vllm serve ${MODEL:-org/m} --seed \"${SEED:-1}\" --x JSON",
		`bash -lc "vllm serve org/m --seed 1 --x '{\"a\": \"\$b #c\"}'"`,
	} {
		imports(t, machine(), "", strings.ReplaceAll(text, "JSON", json), `org/m --seed|1 --x|{"a": "$b #c"}`)
	}
	imports(t, machine(), "", "vllm serve org/m --chat-template '<s>\n# {{ x }} \\\n- <b>'", "org/m --chat-template|<s>\n# {{ x }} \\\n- <b>")
}

func TestWordsThatAShellHasSplitStayAsTheyAre(t *testing.T) {
	m, err := machine().Words([]string{"$", "A=1", "vllm", "serve", "org/m", " ", " --x", "$(id) `id` $HOME; 'a'", "--y", ""})
	if want := "org/m --x|$(id) `id` $HOME; 'a' --y| A=1"; err != nil || brief(m) != want {
		t.Errorf("got %q, %v; want %q", brief(m), err, want)
	}
}

func TestWhatLauncherdOwnsIsReplacedAndEachIsSaid(t *testing.T) {
	imports(t, machine(), "", "CUDA_VISIBLE_DEVICES=4,5,6,7 VLLM_PORT=9 VLLM_USE_X=1 vllm serve org/m --host :: --port=9 -tp 2 --pipeline_parallel_size=2 "+
		"--served-model-name m a b --api-key "+secret+" --ssl-keyfile k --disable-log-stats --nnodes 1",
		"org/m aliases=[a b] counts=map[pipeline_parallel:2 tensor_parallel:2] devices=[4 5 6 7] VLLM_USE_X=1",
		"--host :: left out: every", "--port=9 left out: every", "-tp 2 is now tensor_parallel = 2", `aliases = ["a", "b"]`, "--api-key left out", "key add",
		"--ssl-keyfile k", "--disable-log-stats left", "--nnodes 1", "CUDA_VISIBLE_DEVICES=4,5,6,7 is now devices", "VLLM_PORT left")
	imports(t, machine(), "", "CUDA_VISIBLE_DEVICES=4,6 vllm serve org/m --device-ids 1", "org/m devices=[6]")
	imports(t, machine(), "", "CUDA_VISIBLE_DEVICES=GPU-8f vllm serve org/m", "org/m", "GPU-8f left out")
	imports(t, machine(), "", "VLLM_TPU_MOST_MODEL_LEN=2048 vllm serve org/m", "org/m counts=map[most_model_len:2048]")
	imports(t, machine(), "", "pip install x; numactl -N 0 vllm serve org/m >log; source ~/.bashrc", "org/m",
		"pip ... not run", "numactl ... left out", "redirection", "/home/u/.bashrc not read")
}

func TestSecretsGoOnlyToTheEnvFile(t *testing.T) {
	for _, text := range []string{
		"HF_TOKEN=SECRET vllm serve org/m",
		"export HUGGING_FACE_HUB_TOKEN=SECRET\nvllm serve org/m",
		"vllm serve org/m --hf-token SECRET",
		"vllm serve org/m --hf-token $HF_TOKEN",
		"export HF_TOKEN\nvllm serve org/m",
		"source .env; hf auth login --token SECRET; vllm serve org/m",
	} {
		imports(t, machine("/proj/.env", "export HF_TOKEN="+secret), "", strings.ReplaceAll(text, "SECRET", secret), "org/m secret:HF_TOKEN="+secret)
	}
	imports(t, machine(), "", "export K="+secret+" VLLM_API_KEY="+secret+"\nvllm serve org/m --api-key $K", "org/m", "K left out", "VLLM_API_KEY left out")
	imports(t, machine(), "", "HF_TOKEN=<your token> X=$OTHER vllm serve org/m", "org/m", "HF_TOKEN left out", "X left out, as it needs $OTHER")
	imports(t, machine(), "", "HTTPS_PROXY=http://u:"+secret+"@proxy vllm serve org/m", "org/m secret:HTTPS_PROXY=http://u:"+secret+"@proxy")
	refuses(t, machine(), "S3_KEY="+secret+"; vllm serve org/m --extra=key:$S3_KEY", "--extra holds a secret")
	refuses(t, machine(), `vllm serve org/m --loader '{"s3_secret_access_key": "`+secret+`"}'`, "--loader holds a secret")
	refuses(t, machine(), "vllm serve org/m --loader.s3_secret_access_key "+secret, "--loader.s3_secret_access_key holds a secret")
	refuses(t, machine(), `vllm serve org/m --loader '{"auth_token": "`+secret+`"}'`, "--loader holds a secret")
	imports(t, machine(), "", `vllm serve org/m --hf-token --x '{"eos_token": "</s>"}' --x.pad_token p`, `org/m --hf-token --x|{"eos_token": "</s>"} --x.pad_token|p`)
	for _, name := range []string{"OTEL_EXPORTER_OTLP_HEADERS", "PGPASSWORD", "REDIS_PASS", "AZURE_STORAGE_CONNECTION_STRING"} {
		imports(t, machine(), "", name+"="+secret+" vllm serve org/m", "org/m secret:"+name+"="+secret)
	}
	refuses(t, machine(), "vllm serve org/m --otlp https://u:"+secret+"@host", "--otlp holds a secret")
}

func TestPathsAreMadeAbsolute(t *testing.T) {
	q := machine("/proj/sub/models/a/config.json", "", "/proj/sub/t.jinja", "", "/proj/sub/lora/x", "", "/proj/sub/auto", "", "/proj/sub/v/bin/vllm", "")
	imports(t, q, "", `cd sub && . v/bin/activate && HF_HOME=hf vllm serve models/a --chat-template=t.jinja --tokenizer org/t --dtype auto --generation-config auto `+
		`--lora-modules a=lora b=org/b '{"name": "lora", "path": "lora"}' -sc '{"model": "../draft", "n": 1}' --download-dir w --other ~/o $(pwd)/p`,
		`/proj/sub/models/a --chat-template|/proj/sub/t.jinja --tokenizer|org/t --dtype|auto --generation-config|auto `+
			`--lora-modules|a=/proj/sub/lora|b=org/b|{"name": "lora", "path": "/proj/sub/lora"} -sc|{"model": "/proj/draft", "n": 1} `+
			`--download-dir|/proj/sub/w --other|/home/u/o|/proj/sub/p HF_HOME=/proj/sub/hf runtime=[/proj/sub/v/bin/vllm]`,
		"../draft is now /proj/draft, which does not exist")
	imports(t, q, "", "/gone/bin/python -m vllm.entrypoints.openai.api_server --model org/m", "org/m", "/gone/bin/vllm is not on this machine")
	imports(t, q, "", "export PATH=/proj/sub/v/bin:$PATH LD_LIBRARY_PATH=/l:$LD_LIBRARY_PATH; vllm serve org/m",
		"org/m LD_LIBRARY_PATH=/l PATH=/proj/sub/v/bin:"+paths.SystemPath+" runtime=[/proj/sub/v/bin/vllm]")
}

func TestYAMLIsCopiedUnlessItCanStayAsItIs(t *testing.T) {
	const text = "# ours\nmodel: org/m\nport: 9\napi-key: " + secret + "\ntensor_parallel_size: 2\nchat-template: t.jinja\nenable-prefix-caching: false\n" +
		"disable-log-stats: no\ntrust-remote-code: true\nspeculative-config:\n  method: ngram\n"
	const want = `org/m --chat-template|/proj/t.jinja --no-enable-prefix-caching --speculative-config|{"method":"ngram"} --trust-remote-code counts=map[tensor_parallel:%d]`
	q := machine("/proj/c.yaml", text, "/proj/plain.yaml", "max-model-len: 9")
	imports(t, q, "", text, fmt.Sprintf(want, 2), "--port 9")
	imports(t, q, "", "vllm serve -tp 4 --config c.yaml", fmt.Sprintf(want, 4), "its settings are copied")
	imports(t, q, "", "vllm serve org/m --config plain.yaml", "org/m --config|/proj/plain.yaml")
	imports(t, q, "", "```yaml\nmodel:\u00a0org/m\nrevision: 2024-01-05\ncode-revision: 1234e56\nserved-model-name:\n```", "org/m --code-revision|1234e56 --revision|2024-01-05")
	refuses(t, q, "model: a/b\nx:\n\ty: 1", "not tabs")
	imports(t, q, "/etc/v.yml", "model: ./weights", "/etc/weights")
}

func TestWhatCannotBeCarriedOverIsRefusedWithItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                                             "nothing there starts vLLM",
		"vllm serve $MODEL":                            "the model needs $MODEL",
		"vllm serve <your-model>":                      "placeholder <your_model>",
		"vllm serve --seed 1":                          "names no model",
		"vllm serve org/m -tp $(nproc)":                "only a shell can work out",
		"vllm serve org/m $MORE":                       "needs $MORE",
		"vllm serve org/m --port 9 $MORE":              "needs $MORE",
		"vllm serve org/m --api-key SECRET $MORE":      "needs $MORE",
		"vllm serve --port 9 org/m":                    "put the model straight after",
		"vllm serve a/b\nvllm serve c/d":               "more than once",
		"if x; then N=1; fi\nvllm serve a/b --seed $N": "only a shell",
		"for i in 1 2; do vllm serve a/b; done":        "line 1 starts vLLM inside",
		"\n# x\nvllm serve a/b --api-key 'SECRET":      "line 3",
		`vllm serve a/b --x {"a":1}`:                   "lost its quotes",
		"vllm serve a/b –seed 1":                       "not a plain hyphen",
		"vllm serve a/b --nnodes 2":                    "run --nnodes",
		"vllm serve a/b --config gone.yaml":            "/proj/gone.yaml",
		"services:\n  vllm:\n":                         "Compose",
		"v\x00l\x00":                                   "UTF-8",
		"./loop.sh":                                    "more than 8 deep",
		"A=aa\n" + strings.Repeat("A=$A$A\n", 99):      "more than 8 MiB",
		strings.Repeat("a\n", 5000):                    "more than 4096",
		strings.Repeat("a", 2<<20):                     "1 MiB",
	} {
		refuses(t, machine("/proj/loop.sh", "#!/bin/sh\n./loop.sh || vllm serve a/b"), strings.ReplaceAll(text, "SECRET", secret), want)
	}
}

func FuzzWhateverIsImportedIsTOMLThatReadsBack(f *testing.F) {
	for _, seed := range []string{
		"$ A=1 vllm serve org/m \\\n # c\n --x '{\"a\": \"./b\"}' --port <p> ${B:-c} | tee", dockerLine, unitFile,
		"model: a/b\nlora-modules: [a=b]\nx: {y: 1}\nz: false",
	} {
		f.Add(seed, "A='b'\nC=\"d\\\ne\"\n")
	}
	f.Fuzz(func(t *testing.T, text, other string) {
		m, err := machine("/etc/vllm.env", other, "/proj/.env", other, "/proj/c.yaml", other).Text(strings.NewReader(text), "")
		if err != nil {
			return
		}
		var read struct {
			Models map[string]struct {
				Model string
				Args  []string
			}
		}
		written := m.TOML("m.env")
		if _, err := toml.Decode(written, &read); err != nil || hasHole(written+m.EnvFile()) || strings.Contains(written, `\u0000`) {
			t.Fatalf("%v:\n%s", err, written)
		}
		var args []string
		for _, flag := range m.Args {
			args = append(args, flag...)
		}
		if got := read.Models["m"]; got.Model != m.Source || !cmp.Equal(got.Args, args) {
			t.Fatalf("%q came back as %q", args, got)
		}
	})
}
