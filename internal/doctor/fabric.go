package doctor

import (
	"slices"

	"launcherd/internal/fleet"
	"launcherd/internal/shell"
)

func offFabric(d fleet.Device) bool {
	return d.Hold.Kind == "" && (d.Hold.Passing || d.Health.FabricFailed)
}

func (hw hardware) judgeFabric() (findings []Finding) {
	const (
		start = "sudo systemctl enable --now nvidia-fabricmanager"
		log   = "sudo journalctl --unit nvidia-fabricmanager --lines 30"
	)
	switch {
	case hw.switches == 0:
	case hw.fabricManager == "":
		findings = only(Unchecked.says("the node has NVSwitches, and systemd cannot be asked whether nvidia-fabricmanager runs"))
	case hw.fabricManager != "active":
		findings = only(Failure.says("the node has NVSwitches and nvidia-fabricmanager is %s, so CUDA fails with error 802 even on one GPU", hw.fabricManager).
			mend("install the package of exactly the driver's version, and start it", start, log))
	}
	switch inv := hw.inventory; {
	case hw.err != nil, inv.Kind == fleet.CPU && hw.cards > 0:
		return append(findings, Unchecked.says("the links are not known while the driver shows no GPU"))
	case inv.Kind != fleet.GPU:
		return orElse(findings, OK.says("there is no GPU, and so no NVLink"))
	}

	off := map[string][]int{}
	var reasons []string
	for _, d := range hw.inventory.Devices {
		if offFabric(d) {
			reasons, off[d.Hold.Reason] = append(reasons, d.Hold.Reason), append(off[d.Hold.Reason], d.Index)
		}
	}
	slices.Sort(reasons)
	for _, reason := range slices.Compact(reasons) {
		findings = append(findings, Failure.says("GPU %s is %s", fleet.JoinIndexes(off[reason]), reason).mend("if that lasts over a minute, see why", log))
	}
	return append(findings, judgeLinks(hw.inventory.Devices, hw.switches > 0)...)
}

// judgeLinks compares each GPU with the best of its model, since the driver does not say how many links there should be.
func judgeLinks(devices []fleet.Device, switched bool) (findings []Finding) {
	devices = slices.DeleteFunc(slices.Clone(devices), func(d fleet.Device) bool { return d.MIG || d.Memory == 0 })
	links, best := make([]int, len(devices)), map[string]int{}
	for i, d := range devices {
		peers := 0
		for _, link := range d.Links {
			links[i], peers = links[i]+link.NVLinks(), peers+min(1, link.NVLinks())
		}
		best[d.Name], switched = max(best[d.Name], links[i]), switched || peers > 1
	}
	for i, d := range devices {
		// Where bridges join pairs, a card with no link may simply have no bridge.
		if links[i] < best[d.Name] && (links[i] > 0 || switched) {
			findings = append(findings, Warning.says("GPU %d has fewer NVLinks up than others of its model, so a group with it is slower", d.Index).
				mend("see which are down; a reset or a reboot trains them again", shell.Line("nvidia-smi", "nvlink", "--status", "-i", fleet.JoinIndexes([]int{d.Index}))))
		}
	}
	switch linked := slices.ContainsFunc(links, func(n int) bool { return n > 0 }); {
	case linked:
		return orElse(findings, OK.says("the linked GPUs of each model have equally many NVLinks up"))
	case switched && len(devices) > 1:
		return only(Warning.says("the node has NVSwitches, and no two GPUs reach each other by NVLink").mend("see whether their links are up", "nvidia-smi nvlink --status"))
	}
	return only(OK.says("no GPUs are joined by NVLink"))
}
