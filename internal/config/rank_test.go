package config

import (
	"strings"
	"testing"

	"launcherd/internal/fleet"
)

func TestOpenSizesUseEveryDeviceOfEveryNode(t *testing.T) {
	for _, c := range []struct {
		nodes, devices   int
		args             string
		tensor, pipeline int
		perNode          int
	}{
		{2, 8, "", 8, 2, 8},
		{4, 4, "", 4, 4, 4},
		{2, 0, "", 1, 2, 1},
		{2, 8, "-tp 16", 16, 1, 8},
		{2, 8, "-tp 4", 4, 4, 8},
		{2, 8, "-pp 4", 4, 4, 8},
		{2, 8, "-dp 2", 8, 1, 8},
		{2, 8, "-tp 2 -pp 2", 2, 2, 2},
	} {
		loaded, err := Adhoc{Model: "org/big", Args: strings.Fields(c.args), Rank: fleet.Rank{Nodes: c.nodes, Devices: c.devices}}.Load()
		if err != nil {
			t.Fatal(err)
		}
		if p := loaded.Models[0].Parallel; p.Tensor != c.tensor || p.Pipeline != c.pipeline || p.Devices(p.Tensor) != c.perNode {
			t.Errorf("%+v gives %+v", c, p)
		}
	}
	_, err := Adhoc{Model: "org/big", Args: []string{"-tp=2", "-pp=2"}, Rank: fleet.Rank{Nodes: 3, Devices: 8}}.Load()
	if err == nil || !strings.Contains(err.Error(), "4 parts, which 3 nodes cannot share") {
		t.Error(err)
	}
}
