package gateway

import (
	"net/http"
	"strings"

	"launcherd/internal/fleet"
)

// A stage is a set of body fields that a model is also served with.
type stage struct {
	fleet.Stage
	metrics stageMetrics
}

func (c *call) applyStage() (err error) {
	s := c.stage
	if s == nil {
		return nil
	}
	if s.Defaults != nil {
		err = c.payload.Merge(s.Defaults, false)
	}
	if s.Forced != nil && err == nil {
		err = c.payload.Merge(s.Forced, true)
	}
	if err != nil {
		return problemf(http.StatusBadRequest, "invalid_body", "cannot apply the stage %q to this request: %v", s.Name, err)
	}
	return nil
}

func (m *model) noStage(name string) error {
	hint := "it has none"
	if len(m.stages) > 0 {
		var names []string
		for _, s := range m.stages {
			names = append(names, s.Name)
		}
		hint = "choose one of: " + strings.Join(names, ", ")
	}
	return problemf(http.StatusNotFound, "model_not_found", "the model %q has no stage %.200q; %s", m.Spec.Name, name, hint)
}
