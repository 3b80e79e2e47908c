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

const catalogue = `gateway = { listen = "0.0.0.0:443", tls_cert = "unreadable", tls_key = "unreadable" }
metrics.host = "0.0.0.0"
keys.site.file = "unreadable"
plugins.p.command = "/bin/sh"
models.broken.replicas = 0
[models.free]
model = "org/free"
aliases = ["chat"]
devices = [6, 7]
args = "--seed 1"
[models.fixed]
model = "org/fixed"
replicas = 1
args = "-tp 2"
routing.policy = "p"`

func TestAJobTakesOneModelOfAFileAndNothingThatIsTheNodes(t *testing.T) {
	dir := home(t, files{"main.toml": catalogue})
	c, err := Adhoc{Base: "main.toml", Model: "chat", Args: []string{"--seed", "2"}, Key: "secret", Dir: dir}.Load()
	if err != nil {
		t.Fatal(err)
	}
	equal(t, []int{len(c.Models), len(c.Plugins), len(c.Access.Keys)}, []int{1, 0, 1})
	equal(t, c.Models[0].Args, []string{"--seed", "1", "--seed", "2"})
	equal(t, c.Gateway, Gateway{Listen: []fleet.Address{{Network: "tcp", Addr: "127.0.0.1:0"}}, MaxBody: 64 << 20})
	equal(t, c.Metrics, Metrics{Host: "127.0.0.1"})

	_, err = Adhoc{Base: "main.toml", Model: "org/free", Catalogue: true, Key: "secret", Dir: dir}.Load()
	expect(t, err, dir, "it has broken, free, fixed")
	_, err = Adhoc{Base: "absent.toml", Model: "free", Catalogue: true, Key: "secret", Dir: dir}.Load()
	expect(t, err, dir, "no such file")
}

func TestGrantedGPUsAreAllUsedUnlessSomeoneHasSaidOtherwise(t *testing.T) {
	dir := home(t, files{"main.toml": catalogue})
	for _, test := range []struct {
		Adhoc
		replicas, tensor int
	}{
		{Adhoc{Model: "free"}, fleet.Fill, fleet.Auto},
		{Adhoc{Model: "free", Replicas: "2", TensorParallel: "1"}, 2, 1},
		{Adhoc{Model: "fixed"}, 1, 2},
		{Adhoc{Model: "fixed", Replicas: "3"}, 3, 2},
		{Adhoc{Model: "org/other", Args: []string{"-tp", "4"}}, fleet.Fill, 4},
	} {
		test.Base, test.Key, test.Granted, test.Dir = "main.toml", "secret", true, dir
		c, err := test.Load()
		if err != nil {
			t.Fatal(err)
		}
		m := c.Models[0]
		equal(t, []int{m.Replicas, m.Parallel.Tensor, len(m.Devices)}, []int{test.replicas, test.tensor, 0})
	}
}
