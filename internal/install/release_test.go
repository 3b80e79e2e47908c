package install

import (
	"slices"
	"strings"
	"testing"

	"launcherd/internal/fleet"
)

func gpuNode(cuda string, capabilities ...string) fleet.Inventory {
	node := fleet.Inventory{Kind: fleet.GPU, CUDA: cuda}
	for _, capability := range capabilities {
		node.Devices = append(node.Devices, fleet.Device{Capability: capability})
	}
	return node
}

func TestTheReleaseSuitsTheDriverAndTheCards(t *testing.T) {
	for _, c := range []struct {
		node                 fleet.Inventory
		asked, version, note string
	}{
		{gpuNode("13.0", "9.0"), "", "0.33.0", ""},
		{gpuNode("13.1", "6.1", "12.0"), "", "0.33.0", ""},
		{gpuNode("", ""), "", "0.33.0", ""},
		{gpuNode("12.4", "8.0"), "", "0.19.1", "upgrade it to 580"},
		{gpuNode("13.0", "7.0"), "", "0.19.1", "compute capability 7.5"},
		{gpuNode("13.0", "9.0"), "0.10.2", "0.10.2", ""},
		{gpuNode("12.8", "9.0"), "0.35.0+cu129", "0.35.0+cu129", ""},
	} {
		got, err := choose(Request{Target: Auto, Version: c.asked}, c.node)
		if err != nil || got.target != CUDA || got.version != c.version || !strings.Contains(got.note, c.note) || (got.note == "") != (c.note == "") {
			t.Errorf("%q on %+v: got %+v, %v; want %s with note %q", c.asked, c.node, got, err, c.version, c.note)
		}
	}
}

func TestAReleaseThatCannotRunIsRefusedWithTheMend(t *testing.T) {
	for _, c := range []struct {
		node  fleet.Inventory
		asked string
		words []string
	}{
		{gpuNode("12.8", "9.0"), "0.20.0", []string{"needs CUDA 13", "stops at 12.8", "580", "--version 0.19.1"}},
		{gpuNode("11.8", "8.0"), "", []string{"stops at 11.8", "580", "--target cpu"}},
		{gpuNode("13.0", "6.1"), "", []string{"best here has 6.1", "--target cpu"}},
		{fleet.Inventory{Kind: fleet.CPU}, "0.35.0", []string{"only vLLM 0.33.0", "--target cuda"}},
	} {
		_, err := choose(Request{Target: Auto, Version: c.asked}, c.node)
		requireError(t, err, c.words...)
	}
}

func TestEveryMissingPrerequisiteIsNamedAtOnce(t *testing.T) {
	bare := host{python: python{Path: "/usr/bin/python3", Version: "3.12"}, free: 2e9}
	forCPU, _ := choose(Request{Target: CPU}, fleet.Inventory{})
	requireError(t, bare.check(forCPU), "python3.12-venv", "python3.12-dev", "package g++", "AVX2", "8.0 GB of disk, and 2.0 GB")
	forCUDA, _ := choose(Request{Target: CUDA}, fleet.Inventory{})
	requireError(t, host{}.check(forCUDA), "none on PATH", "package python3.11", "package gcc", "12 GB")
}

func TestTheRecipeIsForTheCPURelease(t *testing.T) {
	source, err := recipe.ReadFile("recipe/cpu-source.txt")
	if err != nil || !strings.Contains(string(source), "vllm=="+cpuRelease+" --hash=sha256:") {
		t.Errorf("got %q, %v", source, err)
	}
}

func TestBadRequestsAreRefusedWithoutEchoingSecrets(t *testing.T) {
	for word, spoil := range map[string]func(*Request){
		"cannot name":     func(r *Request) { r.Name = "../etc" },
		"--dir":           func(r *Request) { r.Dir = "" },
		"--target":        func(r *Request) { r.Target = "rocm" },
		"three numbers":   func(r *Request) { r.Version = "0.33" },
		"--index-url":     func(r *Request) { r.IndexURL = "ada:s3cret@index.example" },
		"no query":        func(r *Request) { r.IndexURL = "https://index.example/?token=s3cret" },
		"percent-encoded": func(r *Request) { r.IndexURL = "https://ada:1/s3cret@index.example" },
		"--with":          func(r *Request) { r.With = []string{"-i https://s3cret@index.example"} },
		"not a package":   func(r *Request) { r.With = []string{"a\n--no-index"} },
	} {
		req := Request{Name: "default", Dir: "/runtimes", Target: Auto}
		spoil(&req)
		err := req.Check()
		requireError(t, err, word)
		if strings.Contains(err.Error(), "s3cret") {
			t.Errorf("the secret is in %q", err)
		}
	}
}

func TestPipSettingsReachUVInOrderOfStrength(t *testing.T) {
	got := uvSettings(`:env:.index-url='https://env.example'
download.index-url='https://download.example'
global.extra-index-url='\nhttps://a.example\nhttps://b.example'
global.index-url='https://global.example'
global.timeout='60'
`)
	want := []string{"UV_EXTRA_INDEX_URL=https://a.example https://b.example", "UV_INDEX_URL=https://global.example", "UV_INDEX_URL=https://env.example"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzChoose(f *testing.F) {
	f.Add("0.20.0", "12.8", "7.5")
	f.Add("99999999999.0.0", "-1.-1", "x")
	f.Fuzz(func(t *testing.T, asked, cuda, capability string) {
		node := gpuNode(cuda, capability)
		if c, err := choose(Request{Target: CUDA, Version: asked}, node); err == nil && seriesOf(c.version).misfit(node) != "" {
			t.Errorf("chose %+v, which does not run on %+v", c, node)
		}
	})
}
