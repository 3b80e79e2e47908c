package policy

import (
	"fmt"
	"strconv"

	"launcherd/internal/fleet"
)

// Settings are where a policy wants the knobs.
type Settings struct {
	fleet.Knobs
	Engine
}

// An Engine is the knobs that only a restart turns.
type Engine struct {
	Depth   int // of speculation
	Variant int // counted from one; zero for the model as it is configured
}

// A Knob is one of the settings, by its name.
type Knob string

// The knobs.
const (
	BatchCap     Knob = "batch_cap"
	WaitBudget   Knob = "wait_budget"
	KVBudget     Knob = "kv_budget"
	PrefillLimit Knob = "prefill_limit"
	Priority     Knob = "priority_routing"
	Speculation  Knob = "speculation_depth"
	Quantization Knob = "quantization"
)

var knobs = []Knob{BatchCap, WaitBudget, KVBudget, PrefillLimit, Priority, Speculation, Quantization}

// A Decision is the turn of one knob.
type Decision struct {
	Knob Knob   `json:"knob"`
	From string `json:"from"`
	To   string `json:"to"`
	Why  string `json:"why,omitempty"`
}

// A draft is settings in the making, with the reason for each that a rule has set.
type draft struct {
	Settings
	why map[Knob]string
}

func (d *draft) because(k Knob, format string, args ...any) { d.why[k] = fmt.Sprintf(format, args...) }

// show words one of the settings.
func (m Model) show(s Settings, k Knob) string {
	switch {
	case k == BatchCap && s.BatchCap > 0:
		return strconv.Itoa(s.BatchCap)
	case k == WaitBudget && s.WaitBudget > 0:
		return s.WaitBudget.String()
	case k == KVBudget && s.KVBudget > 0:
		return percent(s.KVBudget)
	case k == PrefillLimit && s.PrefillLimit > 0:
		return fmt.Sprintf("%d tokens", s.PrefillLimit)
	case k == Priority && s.LongPrompt > 0:
		return fmt.Sprintf("lower above %d tokens", s.LongPrompt)
	case k == Speculation && s.Depth > 0:
		return strconv.Itoa(s.Depth)
	case k == Quantization && s.Variant > 0:
		return m.Variants[s.Variant-1].Name
	case k == Quantization:
		return "as configured"
	}
	return "off"
}
