package gateway

import (
	"net/http"
	"strings"

	"launcherd/internal/fleet"
	"launcherd/internal/gateway/internal/jsonscan"
)

// A stage is a set of body fields that a model is also served with.
type stage struct {
	fleet.Stage
	metrics stageMetrics
	forces  map[string]bool // the fields that it forces, wholly or in part
}

// wholeFields hold a schema or a choice, and two of those merged would be neither.
var wholeFields = [...]string{"response_format", "structured_outputs", "tool_choice"}

func newStage(given fleet.Stage, metrics stageMetrics) *stage {
	s := &stage{given, metrics, map[string]bool{}}
	_ = jsonscan.Members(s.Forced, func(name []byte, _ jsonscan.Span) { s.forces[string(name)] = true }) // it may have none
	return s
}

func (c *call) applyStage() (err error) {
	s := c.stage
	if s == nil {
		return nil
	}
	if s.forces["priority"] {
		c.out.Header.Del(priorityHeader) // which the engine would prefer
	}
	if body, ok := c.payload.(*jsonscan.Object); ok {
		for _, name := range wholeFields {
			if own := body.Get(name); own != nil {
				if !s.forces[name] {
					defer body.Set(name, own.Value)
				}
				body.Set(name, []byte("null"))
			}
		}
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
