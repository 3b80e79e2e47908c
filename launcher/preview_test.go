package launcher

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"launcherd/internal/fleet"
)

// twoGPUs returns the options for some models, each of one GPU and with no files.
func twoGPUs(t *testing.T, models ...fleet.Model) Options {
	for i := range models {
		models[i].Source, models[i].Parallel = t.TempDir(), fleet.Parallel{Tensor: 1, Pipeline: 1, Data: 1, Context: 1}
	}
	return Options{StateDir: t.TempDir(), Models: models, Loopback: "127.0.0.1", Inventory: func(context.Context) (fleet.Inventory, error) {
		return fleet.Inventory{Kind: fleet.GPU, Saved: true, Devices: []fleet.Device{{Index: 0}, {Index: 1}}}, nil
	}}
}

func TestAPreviewNamesTheWorkersThatGiveWayToAModelOnDemand(t *testing.T) {
	p, err := Preview(t.Context(), twoGPUs(t, fleet.Model{Name: "chat", Replicas: fleet.Fill}, fleet.Model{Name: "coder", Replicas: 1, OnDemand: true, IdleTimeout: 1 << 40}))
	if err != nil || len(p.Workers) != 3 || !strings.HasSuffix(p.Workers[2].Why, "; in place of chat/1") {
		t.Errorf("got %+v, %v", p.Workers, err)
	}
}

func TestAPreviewAndACheckBothRefuseAnUnfitDynamo(t *testing.T) {
	python := filepath.Join(t.TempDir(), "python")
	if err := os.WriteFile(python, []byte(`#!/bin/sh`+"\n"+`echo '{"dynamo": "1.2.0"}'`), 0o755); err != nil {
		t.Fatal(err)
	}
	o := twoGPUs(t, fleet.Model{Name: "m", Replicas: 1, Dynamo: &fleet.Dynamo{}, Runtime: fleet.Runtime{Command: []string{python}, Transport: "tcp"}})
	for _, look := range []func(context.Context, Options) (fleet.Preview, error){Preview, Check} {
		p, err := look(t.Context(), o)
		if err != nil || len(p.Unplaced) != 1 || !p.Unplaced[0].Invalid || !strings.Contains(p.Unplaced[0].Message, "it has Dynamo 1.2.0") {
			t.Errorf("got %+v, %v", p.Unplaced, err)
		}
	}
}
