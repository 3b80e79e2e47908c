// Package health decides which GPUs are unfit for workers, and remembers those
// and the ones that the operator has cordoned. It moves no worker: it lays
// holds over the inventory, and the launcher does the rest.
package health

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"launcherd/internal/fleet"
)

// A remedy is what it takes to end a fault.
type remedy string

const (
	none    remedy = ""
	reset   remedy = "reset"
	reboot  remedy = "reboot"
	replace remedy = "replace"
)

func (r remedy) exceeds(other remedy) bool {
	order := []remedy{none, reset, reboot, replace}
	return slices.Index(order, r) > slices.Index(order, other)
}

var advice = map[remedy]string{
	reset:   "reset and uncordon it, or reboot the node",
	reboot:  "reboot the node",
	replace: "replace the card",
}

// A verdict is what has happened to a GPU. With a remedy, it is a quarantine.
type verdict struct {
	cause  string
	remedy remedy
}

// An xidRule is the meaning of some Xids, after NVIDIA's catalog.
type xidRule struct {
	codes  []int
	means  string
	remedy remedy

	reread   bool // the card's state may have changed with it
	advisory bool // the driver's recovery action overrules it
}

// recoveryChanged is the Xid by which the driver announces a new verdict of its own.
const recoveryChanged = 154

var xidRules = []xidRule{
	{codes: []int{8, 11, 13, 31, 32, 68, 69}, means: "a fault of the program, not of the GPU"},
	{codes: []int{43, 45}, means: "work was torn down, often after another error"},
	{codes: []int{92, 93, 121, 137, 160}, means: "a notice that calls for no action"},
	{codes: []int{63}, means: "a row of memory is to be remapped", reread: true},
	{codes: []int{94}, means: "a memory error that was contained to one process", reread: true},
	{codes: []int{74, 144, 145, 149, 150}, means: "an NVLink error, whose severity is in dmesg", reread: true},
	{codes: []int{recoveryChanged}, means: "the driver has changed its recovery action", reread: true},
	{codes: []int{46, 62, 109, 110, 119, 120, 136, 143, 155, 156, 158}, means: "a firmware, timeout or link fault", remedy: reset, reread: true, advisory: true},
	{codes: []int{48, 95, 140}, means: "an uncorrectable memory error", remedy: reset},
	{codes: []int{64}, means: "a row of memory could not be remapped", remedy: reset},
	{codes: []int{79}, means: "it has fallen off the bus", remedy: reboot},
}

func ruleFor(code int) xidRule {
	if i := slices.IndexFunc(xidRules, func(r xidRule) bool { return slices.Contains(r.codes, code) }); i >= 0 {
		return xidRules[i]
	}
	return xidRule{means: "an error that launcherd does not know; look it up in NVIDIA's Xid catalog", reread: true}
}

// judgeXid returns the verdict on an Xid, given what the driver has advised since, if anything.
func judgeXid(code int, advised fleet.Recovery) verdict {
	rule := ruleFor(code)
	v := verdict{fmt.Sprintf("Xid %d: %s", code, rule.means), rule.remedy}
	switch {
	case !rule.advisory:
	case advised == fleet.NeedsNothing:
		v = verdict{cause: v.cause + ", after which the driver asks for no reset"}
	case advised == fleet.NeedsReboot:
		v.remedy = reboot
	}
	return v
}

// judge returns the verdict on a GPU's readings, the gravest if there are several.
func judge(h fleet.Health) verdict {
	switch {
	case h.RemapFailed:
		return verdict{"its memory has a row that cannot be remapped", replace}
	case h.Lost:
		return verdict{"lost to the driver", reboot}
	case h.Recovery == fleet.NeedsReboot:
		return verdict{"the driver asks for a reboot", reboot}
	case h.Recovery == fleet.NeedsReset:
		return verdict{"the driver asks for a reset", reset}
	}
	return verdict{}
}

// Warnings words the readings that an operator should know of, though they quarantine nothing.
func Warnings(h fleet.Health) (warnings []string) {
	if h.Uncorrected > 0 {
		warnings = append(warnings, fmt.Sprintf("has had %s since its last reset", english.Plural(int(h.Uncorrected), "uncorrectable memory error", "")))
	}
	if h.RemapPending {
		warnings = append(warnings, "has a row of memory to remap: it is safe to use, and should be reset when convenient")
	}
	if h.FabricFailed {
		warnings = append(warnings, "has failed to join the NVLink fabric, and takes no new worker")
	}
	switch h.Recovery {
	case "", fleet.NeedsNothing, fleet.NeedsReset, fleet.NeedsReboot:
	case fleet.NeedsIMEX:
		warnings = append(warnings, "needs its IMEX domain recovered before it can reach other nodes over NVLink")
	default:
		warnings = append(warnings, fmt.Sprintf("has the recovery action %s, which launcherd does not know: see `nvidia-smi -q`", h.Recovery))
	}
	return warnings
}
