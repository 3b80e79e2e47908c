package config

import (
	"strconv"
	"strings"

	"launcherd/internal/fleet"
)

// detectorOf gives the detector that each key of [models.NAME.admission] belongs to.
var detectorOf = map[string]fleet.Detector{
	"max_waiting_requests": fleet.AIMD,
	"max_concurrency":      fleet.AIMD,
	"concurrency":          fleet.Concurrency,
	"headroom":             fleet.Concurrency,
	"queue_depth":          fleet.Utilization,
	"kv_usage":             fleet.Utilization,
}

// counterparts holds the keys that are easily taken for a detector's own.
var counterparts = map[fleet.Detector]map[string]string{
	fleet.AIMD:        {"concurrency": "max_concurrency", "queue_depth": "max_waiting_requests"},
	fleet.Concurrency: {"max_concurrency": "concurrency"},
	fleet.Utilization: {"max_waiting_requests": "queue_depth"},
}

func (v value) detector() fleet.Detector {
	return fleet.Detector(v.oneOf(string(fleet.AIMD), string(fleet.Concurrency), string(fleet.Utilization)))
}

// settleDetector lets the first of a detector's keys select it where none is named, and refuses the keys of any other.
func (m *model) settleDetector() {
	table := m.table.at("admission")
	chooser, selected, mixed := table.at("detector"), m.Limits.Detector, false
	if !table.isTable() || chooser.given() && selected == "" {
		return
	}
	for _, v := range table.entries() {
		switch owner := detectorOf[v.leaf()]; {
		case owner == "" || owner == selected:
		case selected == "":
			chooser, selected = v, owner
		default:
			mend := "remove it"
			if own := counterparts[selected][v.leaf()]; own != "" && !table.at(own).given() {
				mend = "use " + own + " instead"
			}
			v.errorf("%s is for the %q detector, but %s selects %q: %s, or keep to the keys of %[2]q and name that detector",
				v.name(), owner, chooser.leaf(), selected, mend)
			mixed = true
		}
	}
	m.Limits.Detector = selected
	if selected == fleet.Concurrency && !mixed && !table.at("concurrency").given() {
		chooser.errorf("%s needs a limit: add concurrency, the requests that each worker may run (N) and hold waiting (B), as N + B", chooser.name())
	}
}

// fraction reads a share of a whole, as a number or a percentage.
func (v value) fraction(mayBeZero bool) float64 {
	number, isPercent := strings.CutSuffix(v.trimmed(), "%")
	n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if isPercent {
		n /= 100
	}
	switch {
	case err == nil && n <= 1 && (n > 0 || n == 0 && mayBeZero):
		return n
	case mayBeZero:
		v.mustBe(`from 0 to 1, such as 0.1 or "10%%"`)
	default:
		v.mustBe(`above 0 and at most 1, such as 0.8 or "80%%"`)
	}
	return 0
}
