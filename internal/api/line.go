package api

import (
	"fmt"
	"strings"

	"launcherd/internal/fleet"
)

// Line returns the node in one line, with the models that are not ready by
// name: "1 of 2 models ready, 2 of 3 workers; qwen: starting".
func (s *Server) Line() string {
	line := modelsLine(s.Launcher.State().Models)
	if s.Changes.Standing().Notice != "" {
		line += "; on the last good configuration, and `launcherctl status` says why"
	}
	return line
}

func modelsLine(models []fleet.ModelState) string {
	if len(models) == 0 {
		return "no model is configured"
	}
	var serving, workers int
	var others []string
	for _, m := range models {
		for _, w := range m.Workers {
			if workers++; w.Serves() {
				serving++
			}
		}
		if state := summary(m); state != "ready" {
			others = append(others, fmt.Sprintf("; %s: %s", m.Model.Name, state))
		}
	}
	return fmt.Sprintf("%d of %d models ready, %d of %d workers%s", len(models)-len(others), len(models), serving, workers, strings.Join(others, ""))
}
