package config

import (
	"testing"

	"launcherd/internal/fleet"
)

func TestTheCommandLineMeansWhatAFileWould(t *testing.T) {
	want, dir := load(t, files{"main.toml": `state_dir = "state"
gateway = { listen = ["0.0.0.0:0", "unix:/run/s"], auth = "none" }
[models."org/qwen2.5"]
model = "org/qwen2.5"
replicas = "fill"
tensor_parallel = 2
args = "--hf-token t --max-num-seqs 4"`})
	got, err := Adhoc{
		Model: "org/qwen2.5", Replicas: "fill", TensorParallel: "2", Args: []string{"--hf-token", "t", "--max-num-seqs", "4"},
		Listen: []string{"0.0.0.0:0", "unix:/run/s"}, Auth: "none", StateDir: "state", Dir: dir,
	}.Load()
	if err != nil {
		t.Fatal(err)
	}
	want.Path = ""
	equal(t, got, want)
}

func TestABaseLendsItsSettingsButNotItsModelsOrItsState(t *testing.T) {
	dir := home(t, files{"etc/main.toml": `state_dir = "/service"
control_socket = "/service/socket"
gateway = { listen = "0.0.0.0:80", max_body = "1MiB" }
devices.topology = "topo.txt"
runtimes.default.env.A = "a"
runtimes.other.env_file = "unreadable"
models.broken.replicas = 0`})
	c, err := Adhoc{Base: "etc/main.toml", Model: "./m", Name: "mine", Listen: []string{"9000"}, Dir: dir}.Load()
	if err != nil {
		t.Fatal(err)
	}
	equal(t, c.Gateway, Gateway{Listen: []fleet.Address{{Network: "tcp", Addr: "127.0.0.1:9000"}}, MaxBody: 1 << 20})
	equal(t, len(c.Models), 1)
	m := c.Models[0]
	equal(t, []string{m.Name, m.Source, m.Env.Get("A"), c.Topology, c.ControlSocket},
		[]string{"mine", dir + "/m", "a", dir + "/etc/topo.txt", dir + "/.local/state/launcherd/control.sock"})
}

func TestCommandLineProblemsSpeakOfFlags(t *testing.T) {
	dir := home(t, nil)
	_, err := Adhoc{Model: "org/m:Q4", Replicas: "0", Listen: []string{":80"}, Args: []string{"--port", "1"}, Dir: dir}.Load()
	expect(t, err, dir, "--listen: … add --auth none", "with --name", "--replicas must be", "vLLM's flags: --port … --listen")
	_, err = Adhoc{}.Load()
	expect(t, err, dir, "no model is named")
}
