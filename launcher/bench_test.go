package launcher

import (
	"strings"
	"testing"

	"launcherd/internal/fleet"
	"launcherd/launcher/internal/plan"
)

func TestASweepIsToldWhyItCannotHaveAModel(t *testing.T) {
	for want, change := range map[string]func(*plan.Model){
		"a Dynamo model": func(m *plan.Model) { m.Dynamo = new(fleet.Dynamo) },
		"is stopped":     func(m *plan.Model) { m.Stopped = true },
		"being changed":  func(m *plan.Model) { m.OnTrial = true },
		"two pools":      func(m *plan.Model) { m.Split.MostLen, m.Replicas = 128, 2 },
		"several nodes":  func(m *plan.Model) { m.Parallel.Nodes = 2 },
	} {
		m := plan.Model{Model: fleet.Model{Name: "m", Replicas: 1}}
		change(&m)
		if err := benchable(m); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := benchable(plan.Model{Model: fleet.Model{Replicas: 1, Split: fleet.Split{MostLen: 128}}}); err != nil {
		t.Errorf("a lone worker is in no pool, and got %v", err)
	}
}
