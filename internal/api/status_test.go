package api

import (
	"encoding/json"
	"strings"
	"testing"

	"launcherd/internal/change"
	"launcherd/internal/fleet"
)

// A troubledNode has SECRET in all that is only for operators.
type troubledNode struct {
	Launcher
	Changes
}

func (troubledNode) State() fleet.State {
	return fleet.State{Models: []fleet.ModelState{{Workers: []fleet.WorkerState{{Failure: &fleet.Diagnosis{Reason: "the model is gated", Line: "SECRET"}}}}}}
}
func (troubledNode) Standing() change.Standing    { return change.Standing{Cause: "SECRET"} }
func (troubledNode) Usage(string) fleet.Usage     { return fleet.Usage{} }
func (troubledNode) KeyUsage() []fleet.KeyUsage   { return []fleet.KeyUsage{{Name: "SECRET"}} }
func (troubledNode) Plugins() []fleet.PluginState { return []fleet.PluginState{{Error: "SECRET"}} }

func TestOnlyOperatorsReadLogsKeysAndPluginsWords(t *testing.T) {
	var n troubledNode
	s := &Server{Launcher: n, Traffic: n, Changes: n, Endpoints: func() []string { return []string{"unix:/g.sock", "https://[::1]:8000"} }}
	for trusted, secrets := range map[bool]int{true: 4, false: 0} {
		text, err := json.Marshal(s.status(trusted))
		if err != nil || strings.Count(string(text), "SECRET") != secrets || !strings.Contains(string(text), "the model is gated") {
			t.Errorf("trusted %v: %s %v", trusted, text, err)
		}
	}
	if got := s.PublicStatus().Page; got != "https://[::1]:8000/status/" {
		t.Errorf("the page is at %q", got)
	}
}
