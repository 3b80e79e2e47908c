package plan

import (
	"maps"
	"slices"

	"launcherd/internal/fleet"
)

// Unrouted reports whether a ready worker of a Dynamo deployment cannot be used. A frontend goes on
// listing a worker that has died, so for the other role of a decode worker its word is not enough.
func Unrouted(w fleet.WorkerState, all []fleet.WorkerState, roster fleet.Roster) bool {
	prefills := func(o fleet.WorkerState) bool {
		return o.Role == fleet.Prefilling && o.Phase == fleet.Ready && roster.Members[o.Instance].Serves
	}
	return w.Phase == fleet.Ready && w.Instance != "" &&
		(!roster.Members[w.Instance].Serves || w.Role == fleet.Decoding && !slices.ContainsFunc(all, prefills) && !elsewhere(roster))
}

func elsewhere(roster fleet.Roster) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(roster.Members)), func(m fleet.Member) bool { return m.Remote && m.Serves })
}

// Through returns the routes of a model, given those to its serving workers' own
// addresses. A worker with an instance id is reached through the frontend.
//
// Other nodes' workers get no routes, so that each node's window is sized by its own
// engines. Only when none of these serves does the frontend stand for the rest, with the slots of one.
func Through(direct []fleet.Route, roster fleet.Roster, frontend fleet.Attempt, slots int) (routes []fleet.Route) {
	for _, r := range direct {
		if id := r.Behind.Instance; id != "" {
			r.Address, r.Behind = roster.Frontend, fleet.Behind{Frontend: true, Instance: id, Health: r.Address}
		}
		routes = append(routes, r)
	}
	if len(routes) == 0 && elsewhere(roster) {
		return []fleet.Route{{Attempt: frontend, Address: roster.Frontend, Slots: slots, Behind: fleet.Behind{Frontend: true}}}
	}
	return routes
}
