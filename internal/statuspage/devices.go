package statuspage

import (
	"cmp"
	"maps"
	"slices"

	"launcherd/internal/fleet"
	"launcherd/internal/health"
)

type hardware struct {
	Kind   fleet.Kind `json:"kind,omitempty"` // none until the first probe has ended
	Saved  bool       `json:"saved,omitempty"`
	Driver string     `json:"driver,omitempty"`
	CUDA   string     `json:"cuda,omitempty"`
	Groups []group    `json:"groups,omitempty"`
}

// A group is devices that are better linked to each other than to the rest.
type group struct {
	Links   []string `json:"links,omitempty"` // the grades among them, the best first
	Devices []device `json:"devices"`
}

type device struct {
	Index    int                `json:"index"`
	Name     string             `json:"name,omitempty"`
	NUMA     int                `json:"numa"`
	Memory   int64              `json:"memory,omitempty"`
	Links    map[int]fleet.Link `json:"links,omitempty"`
	Hold     string             `json:"hold,omitempty"` // a fleet.HoldKind, or "held"
	Reason   string             `json:"reason,omitempty"`
	Warnings []string           `json:"warnings,omitempty"`

	// Each where it is measured.
	Used    *int64   `json:"used,omitempty"`
	Busy    *float64 `json:"busy,omitempty"` // 0 to 1
	Celsius *float64 `json:"celsius,omitempty"`
	Watts   *float64 `json:"watts,omitempty"`
}

// hardware shows a limited viewer only the devices that its models use, and nothing of who else does.
func (v viewer) hardware(h fleet.Hardware, used []int) hardware {
	hidden := func(index int) bool { return v.limited() && !slices.Contains(used, index) }
	out := hardware{Kind: h.Kind, Saved: h.Saved, Driver: h.Driver, CUDA: h.CUDA}
	devices := slices.DeleteFunc(slices.Clone(h.Devices), func(d fleet.Device) bool { return hidden(d.Index) })
	for _, members := range linked(devices) {
		g := group{Links: gradesAmong(members)}
		for _, d := range members {
			shown := v.device(d, h.Kind == fleet.GPU && !h.Saved && !h.Stale)
			maps.DeleteFunc(shown.Links, func(peer int, _ fleet.Link) bool { return hidden(peer) })
			g.Devices = append(g.Devices, shown)
		}
		out.Groups = append(out.Groups, g)
	}
	return out
}

func (v viewer) device(d fleet.Device, measured bool) device {
	shown := device{Index: d.Index, Name: d.Name, NUMA: d.NUMA, Memory: d.Memory, Links: maps.Clone(d.Links), Warnings: health.Warnings(d.Health)}
	if d.Hold.Reason != "" {
		shown.Hold = cmp.Or(string(d.Hold.Kind), "held")
	}
	if d.MIG {
		shown.Warnings = append(shown.Warnings, "is in MIG mode, and takes no worker")
	}
	if v.limited() {
		return shown
	}
	if shown.Reason = d.Hold.Reason; measured && d.Memory > 0 {
		shown.Used = new(d.Memory - d.Free)
	}
	if r := d.Readings; measured && r != nil {
		shown.Busy, shown.Celsius, shown.Watts = r.Utilization, r.Celsius, r.Watts
	}
	return shown
}

// linked sorts devices into groups: first those that NVLinks join, then among the rest
// those on one PCIe switch, and so on outwards. What is left over is the last group.
func linked(rest []fleet.Device) (groups [][]fleet.Device) {
	for least := fleet.NVLink(1); least > fleet.SYS; least-- {
		var alone []fleet.Device
		for len(rest) > 0 {
			var members []fleet.Device
			if members, rest = reach(rest, least); len(members) > 1 {
				groups = append(groups, members)
			} else {
				alone = append(alone, members...)
			}
		}
		rest = alone
	}
	if len(rest) > 0 {
		groups = append(groups, rest)
	}
	slices.SortFunc(groups, func(a, b []fleet.Device) int { return byIndex(a[0], b[0]) })
	return groups
}

// reach returns the devices that links of some grade or better lead to from the first, and the others.
func reach(devices []fleet.Device, least fleet.Link) (members, others []fleet.Device) {
	members, others = []fleet.Device{devices[0]}, slices.Clone(devices[1:])
	for i := 0; i < len(members); i++ {
		others = slices.DeleteFunc(others, func(d fleet.Device) bool {
			near := members[i].Links[d.Index] >= least
			if near {
				members = append(members, d)
			}
			return near
		})
	}
	slices.SortFunc(members, byIndex)
	return members, others
}

func byIndex(a, b fleet.Device) int { return cmp.Compare(a.Index, b.Index) }

func gradesAmong(devices []fleet.Device) (names []string) {
	grades := map[fleet.Link]bool{}
	for _, d := range devices {
		for _, peer := range devices {
			if link, known := d.Links[peer.Index]; known {
				grades[link] = true
			}
		}
	}
	for _, link := range slices.Backward(slices.Sorted(maps.Keys(grades))) {
		names = append(names, link.String())
	}
	return names
}
