package plan

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"launcherd/internal/fleet"
)

// Digest identifies the settings that a model's engines are started with. A
// worker whose record has another digest is replaced, so it must not change
// between releases for the same settings: a new setting is left out while it is unset.
func Digest(m fleet.Model) string {
	env := map[string]string{}
	for name, value := range m.Env {
		env[name] = value.Text
	}
	var split []int
	if m.Split.MostLen > 0 {
		split = []int{m.Split.MostLen, m.Split.Long, min(m.Replicas, 2)} // a lone worker is in no pool
	}
	image := m.Runtime.Container
	if image != nil && image.Unnamed { // which engines are installed is no setting
		image = new(image.Under("", ""))
	}
	text, _ := json.Marshal(struct {
		Name        string            `json:"name"`
		Source      string            `json:"source"`
		Command     []string          `json:"command,omitempty"`
		Transport   string            `json:"transport"`
		Parallel    [4]int            `json:"parallel"`
		Devices     []int             `json:"devices,omitempty"`
		Bytes       int64             `json:"bytes,omitempty"`
		Fraction    float64           `json:"fraction,omitempty"`
		Dir         string            `json:"dir"`
		Args        []string          `json:"args,omitempty"`
		Env         map[string]string `json:"env,omitempty"`
		Speculative string            `json:"speculative,omitempty"`
		Split       []int             `json:"split,omitempty"`
		Dynamo      []any             `json:"dynamo,omitempty"`
		Container   *fleet.Container  `json:"container,omitempty"`
	}{
		m.Name, m.Source, m.Runtime.Command, m.Runtime.Transport,
		[4]int{m.Parallel.Tensor, m.Parallel.Pipeline, m.Parallel.Data, m.Parallel.Context},
		m.Devices, m.Memory.Bytes, m.Memory.Fraction, m.Dir, m.Args, env, m.Speculative, split, dynamoSettings(m), image,
	})
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

// dynamoSettings returns those that a part of a model is started with.
func dynamoSettings(m fleet.Model) []any {
	d := m.Dynamo
	if d == nil {
		return nil
	}
	settings := []any{m.Role, d.Etcd, d.Address, d.KVEvents}
	if m.Role == fleet.Frontend {
		if d.Etcd != nil {
			settings = append(settings, m.StallTimeout)
		}
		return append(settings, m.Limits.Policy, d.FrontendArgs)
	} else if d.Prefill != nil {
		return append(settings, d.Prefill.Args) // which are in the namespace of both roles
	}
	return settings
}
