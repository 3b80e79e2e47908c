package daemon

import (
	"launcherd/internal/fleet"
	"launcherd/internal/statuspage"
	"launcherd/internal/trend"
)

// showPage gives the gateway a status page, of what the control interface tells anyone.
func (d *daemon) showPage() {
	d.front.SetPage(&statuspage.Page{
		Status: d.api.PublicStatus, Hardware: func() fleet.Hardware { return d.launcher.State().Hardware },
		Events: d.traffic.Log, Trends: d.api.Trends,
	})
}

func (d *daemon) readings() map[string]trend.Reading {
	readings := map[string]trend.Reading{}
	for _, m := range d.launcher.State().Models {
		name := m.Model.Name
		if g := d.traffic.gate(name); g != nil {
			readings[name] = trend.Reading{Usage: d.others.Total(name, g.Usage()), Tally: g.Tally(), FirstTokens: d.front.FirstTokens(name)}
		}
	}
	return readings
}
