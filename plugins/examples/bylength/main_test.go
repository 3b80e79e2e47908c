package main

import (
	"testing"

	"launcherd/plugins"
)

func TestLongAndShortPromptsKeepToTheirOwnReplicas(t *testing.T) {
	p := policy{tokens: 1000}
	if err := p.setReplicas("2, 3"); err != nil {
		t.Fatal(err)
	}
	w := []plugins.Worker{
		{ID: "org/m/0", Replica: 0, InFlight: 9}, {ID: "org/m/1", Replica: 1, InFlight: 7},
		{ID: "org/m/2", Replica: 2, InFlight: 1}, {ID: "org/m/3", Replica: 3, InFlight: 3, Cached: 0.9},
	}
	for name, c := range map[string]struct {
		tokens  int
		workers []plugins.Worker
		want    plugins.Decision
	}{
		"short, to the idlest of its kind":  {999, w, plugins.Pick(w[1])},
		"long, to the one that holds it":    {1000, w, plugins.Pick(w[3])},
		"long, with none of its kind left":  {1000, w[:2], plugins.Defer()},
		"short, with none of its kind left": {999, w[2:], plugins.Defer()},
	} {
		if got := p.route(t.Context(), plugins.Request{Tokens: c.tokens}, c.workers); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestReplicasMustBeNumbers(t *testing.T) {
	for _, list := range []string{"", "m/2", "1,-1"} {
		if new(policy).setReplicas(list) == nil {
			t.Errorf("%q was accepted", list)
		}
	}
}
