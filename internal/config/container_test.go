package config

import (
	"testing"

	"launcherd/internal/fleet"
)

func TestAnImageChoosesItsEngine(t *testing.T) {
	t.Setenv("PATH", "")
	for keys, want := range map[string]fleet.Container{
		"image = 'org/vllm:v1'":                                  {Engine: fleet.Podman, Image: "org/vllm:v1", Unnamed: true},
		"image = 'docker://org/vllm:v1'\ncontainer = 'Docker'":   {Engine: fleet.Docker, Image: "org/vllm:v1"},
		"image = 'org/vllm:v1'\ncontainer = 'apptainer'":         {Engine: fleet.Apptainer, Image: "docker://org/vllm:v1"},
		"image = 'oras://r/vllm:v1'":                             {Engine: fleet.Apptainer, Image: "oras://r/vllm:v1"},
		"image = '/v.sif'\nmounts = ['/a', '/b:/c:RO', '/d:ro']": {Engine: fleet.Apptainer, Image: "/v.sif", Mounts: []fleet.Mount{{Source: "/a", Target: "/a"}, {Source: "/b", Target: "/c", ReadOnly: true}, {Source: "/d", Target: "/d", ReadOnly: true}}},
	} {
		equal(t, *loadGemma(t, "[runtimes.default]\n"+keys).Runtime.Container, want)
	}
}

func TestWhatAnImageCannotGoWithIsRefused(t *testing.T) {
	eachRefused(t, "[runtimes.r]\n", map[string]string{
		"image = 'a'\ncommand = 'sh'":                                  "remove command",
		"image = 'a.sif'\ncontainer = 'docker'":                        "only Apptainer",
		"image = '--privileged a'":                                     "with no flags",
		"mounts = ['/a']":                                              "set image",
		"image = 'a'\nmounts = ['/a:b']":                               "an absolute one",
		"image = 'a'\ncontainer_args = '--gpus all'":                   "remove that",
		"image = 'a'\ncontainer_args = '-itd'":                         "remove that",
		"image = 'a'\ncontainer_args = '--device nvidia.com/gpu=all'":  "remove that",
		"image = 'a'\ncontainer_args = '--env=CUDA_VISIBLE_DEVICES=0'": "the model's devices key",
		"image = 'a'\ncontainer_args = '-e HF_TOKEN=hf_ab'":            "move it to env",
	})
}

func TestAnImageOnTheCommandLineReplacesTheRuntimesCommand(t *testing.T) {
	c, err := Adhoc{Model: "org/m", Image: "/v.sif"}.Load()
	if err != nil {
		t.Fatal(err)
	}
	equal(t, c.Models[0].Runtime.Command, []string{"vllm"})
	equal(t, c.Models[0].Runtime.Container.Image, "/v.sif")
}
