package config

import (
	"cmp"
	"strings"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/internal/tune/policy"
)

func (v value) tuningPolicy() string {
	if name := v.oneOf("off", policy.Adaptive, policy.Literal); name != "off" {
		return name
	}
	return ""
}

// variants reads strings that each hold other weights, engine flags, or the one and then the other.
func (v value) variants() (variants []fleet.Variant) {
	for _, item := range v.items() {
		variant := fleet.Variant{Name: item.text()}
		words, err := SplitArgs(variant.Name)
		if len(words) > 0 && !strings.HasPrefix(words[0], "-") {
			item.data = words[0]
			variant.Source, words = item.modelSource(), words[1:]
		}
		if variant.Flags = words; err == nil {
			err = vllm.CheckOverlay(words)
		}
		if err != nil {
			v.errorf("%s: %v", v.name(), err)
		}
		variants = append(variants, variant)
	}
	return variants
}

// settleTuning leaves RestartAfter set only where restarts are allowed.
func (m *model) settleTuning() {
	table, a := m.table.at("tuning"), &m.Adapting
	switch restarts, after := table.at("restarts"), table.at("restart_after"); {
	case !m.restarts:
		if a.RestartAfter = 0; after.given() {
			after.warnf("%s does nothing without restarts = true", after.name())
		}
	case m.Dynamo != nil:
		restarts.errorf("%s cannot be true for a Dynamo model: remove it, and see `launcherctl tune advise`", restarts.name())
	case a.Policy == "":
		restarts.warnf(`%s does nothing without policy = "adaptive"`, restarts.name())
	case m.Replicas == 1:
		restarts.warnf("%s does nothing with one replica, since no other could serve meanwhile", restarts.name())
	default:
		a.RestartAfter = cmp.Or(a.RestartAfter, policy.DefaultRestartAfter)
	}
}
