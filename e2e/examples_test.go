package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"launcherd/internal/config"
	"launcherd/internal/expect"
	"launcherd/internal/nvmlprobe/nvmltest"
	"launcherd/internal/tputest"
)

// placements has each example's node, and the workers that its comments promise there.
var placements = map[string]struct {
	gpus, chips int
	workers     string
}{
	"curator":   {gpus: 4, workers: "gemma/0[0,1] gemma/1[2,3]"},
	"team":      {gpus: 8, workers: "chat/0[2,3] chat/1[4,5] chat/2[6,7] coder/0[0,1] embed/0[0]"},
	"on-demand": {gpus: 2, workers: "chat/0[0] coder/0[1] vision/0[1]"},
	"dynamo":    {gpus: 4, workers: "gemma/0[0] gemma/1[1] gemma:prefill/0[2,3] gemma:frontend/0[]"},
	"tpu":       {chips: 8, workers: "llama/0[0,1] llama/1[2,3] llama/2[4,5] llama/3[6,7]"},
	"slurm":     {gpus: 4, workers: "embed/0[0] chat/0[1] chat/1[2] chat/2[3]"},
}

func TestEveryExampleIsPlacedAsItSaysAndServes(t *testing.T) {
	t.Parallel()
	files, _ := filepath.Glob("../examples/*/launcherd.toml")
	expect.Equal(t, "examples", len(files), len(placements))
	for _, file := range files {
		name := filepath.Base(filepath.Dir(file))
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := exampleNode(t, file, placements[name].gpus, placements[name].chips)
			n.runComments("key")
			var workers []string
			for _, w := range gjson.Get(n.ctl("plan", "--json"), "workers").Array() {
				workers = append(workers, w.Get("id").Str+w.Get("devices|@ugly").Raw)
			}
			expect.Equal(t, "workers", strings.Join(workers, " "), placements[name].workers)
			if name != "dynamo" { // its environment is not here
				expect.Lacks(t, strings.ReplaceAll(n.run("check").all(), "warning: the fit is not checked", ""), "warning") // the weights are not here
				n.serveExample()
			}
		})
	}
}

// exampleNode has the example as its main file, and the simulator as the vllm on its PATH.
func exampleNode(t *testing.T, file string, gpus, chips int) *node {
	t.Helper()
	text, err := os.ReadFile(file)
	expect.OK(t, err)
	n := newNode(t, "")
	n.configure("state_dir = '../state'\n" + regexp.MustCompile(`metrics.first_port.*`).FindString(n.read("launcherd.toml")))
	n.write("launcherd.toml", string(text))
	expect.OK(t, os.Symlink(program("enginesim"), n.path("engines/vllm")))
	n.setenv("PATH=" + n.path("engines"))
	if gpus > 0 {
		n.fakeGPUs(nvmltest.Node{GPUs: gpus, NVSwitch: true})
	} else {
		tputest.NewHost(t, n.path("host")).AddChips("v6e", chips)
		n.write("conf.d/host.toml", `devices.sysfs = "$DIR/host/sys"`)
	}
	return n
}

// runComments runs the lines of the configuration's comments that use a command of launcherctl's.
func (n *node) runComments(command string) {
	n.t.Helper()
	samples, err := filepath.Abs("../examples/batch")
	expect.OK(n.t, err)
	for _, line := range regexp.MustCompile(`(?m)^#   launcherctl (`+command+` .*)`).FindAllStringSubmatch(n.read("launcherd.toml"), -1) {
		args, err := config.SplitArgs(strings.ReplaceAll(line[1], "../batch", samples))
		expect.OK(n.t, err)
		cmd := n.command(args...)
		cmd.Dir = n.dir
		if o := execute(n.t, cmd); o.code != 0 {
			n.t.Fatalf("%s: %s", line[0], o.all())
		}
	}
}

func (n *node) serveExample() {
	n.t.Helper()
	n.write("launcherd.toml", regexp.MustCompile(`(?m)^listen .*`).ReplaceAllString(n.read("launcherd.toml"), ""))
	n.write("conf.d/listen.toml", `gateway.listen = "127.0.0.1:0"`)
	n.start()
	for _, m := range n.status().Models {
		r := fetch(n.endpoint(), "/v1/completions", completion(m.Name, "Hello"), "Authorization", "Bearer "+strings.TrimSpace(n.read("keys/pipeline")))
		answered(n.t, r, http.StatusOK)
	}
	n.runComments("batch")
}
