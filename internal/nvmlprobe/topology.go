package nvmlprobe

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"launcherd/internal/fleet"
)

// maskBits sizes the masks of CPUs and NUMA nodes that the driver fills in.
const maskBits = 4096

var pcieLinks = map[nvml.GpuTopologyLevel]fleet.Link{
	nvml.TOPOLOGY_INTERNAL:   fleet.PIX,
	nvml.TOPOLOGY_SINGLE:     fleet.PIX,
	nvml.TOPOLOGY_MULTIPLE:   fleet.PXB,
	nvml.TOPOLOGY_HOSTBRIDGE: fleet.PHB,
	nvml.TOPOLOGY_NODE:       fleet.NODE,
	nvml.TOPOLOGY_SYSTEM:     fleet.SYS,
}

// connect grades the link between every two cards that the driver can reach.
func connect(cards []*card) {
	cards = reachable(cards)
	wires := make([]wiring, len(cards))
	for i, a := range cards {
		wires[i] = readWiring(a, cards)
		for j, b := range cards[:i] {
			link := pcieLink(a.handle, b.handle)
			if overNVLink(a.handle, b.handle) {
				direct := min(wires[i].direct[b.Index], wires[j].direct[a.Index])
				switched := min(wires[i].switched, wires[j].switched)
				link = fleet.NVLink(cmp.Or(direct, switched, 1))
			}
			a.Links[b.Index], b.Links[a.Index] = link, link
		}
	}
}

// overNVLink is vLLM's own test of a pair. Links that are up prove nothing: they
// may end at a switch that has dropped the card.
func overNVLink(a, b nvml.Device) bool {
	if !has("nvmlDeviceGetP2PStatus") {
		return false
	}
	status, ret := a.GetP2PStatus(b, nvml.P2P_CAPS_INDEX_NVLINK)
	return ret == nvml.SUCCESS && status == nvml.P2P_STATUS_OK
}

func pcieLink(a, b nvml.Device) fleet.Link {
	if !has("nvmlDeviceGetTopologyCommonAncestor") {
		return fleet.SYS
	}
	level, ret := a.GetTopologyCommonAncestor(b)
	if ret != nvml.SUCCESS {
		return fleet.SYS
	}
	return pcieLinks[level]
}

// A wiring counts a card's active NVLinks by where they end.
type wiring struct {
	direct   map[int]int // by the peer's index
	switched int         // at no card of ours; in a virtual machine a switch has no address at all
}

func readWiring(c *card, cards []*card) wiring {
	w := wiring{direct: map[int]int{}}
	if !has("nvmlDeviceGetNvLinkState") || !has("nvmlDeviceGetNvLinkRemotePciInfo_v2") {
		return w
	}
	for link := range nvml.NVLINK_MAX_LINKS { // the active numbers have gaps
		if state, ret := c.handle.GetNvLinkState(link); ret != nvml.SUCCESS || state != nvml.FEATURE_ENABLED {
			continue
		}
		end := busID(c.handle.GetNvLinkRemotePciInfo(link))
		if i := slices.IndexFunc(cards, func(peer *card) bool { return end != "" && peer.BusID == end }); i >= 0 {
			w.direct[cards[i].Index]++
		} else {
			w.switched++
		}
	}
	return w
}

// memoryNode returns the first NUMA node near the card. Any further ones are GPU
// memory, as on GB200.
func memoryNode(d nvml.Device) int {
	if !has("nvmlDeviceGetMemoryAffinity") {
		return fleet.UnknownNUMA
	}
	if node, ok := firstBit(d.GetMemoryAffinity(maskBits, nvml.AFFINITY_SCOPE_NODE)); ok {
		return node
	}
	return fleet.UnknownNUMA
}

// inferNodes groups the cards by their nearest CPUs, if the driver named no NUMA node.
func inferNodes(cards []*card) {
	named := slices.ContainsFunc(cards, func(c *card) bool { return c.NUMA != fleet.UnknownNUMA })
	if named || !has("nvmlDeviceGetCpuAffinity") {
		return
	}
	var nodes []int // the first CPU of each
	for _, c := range reachable(cards) {
		cpu, ok := firstBit(c.handle.GetCpuAffinity(maskBits))
		if !ok {
			continue
		}
		if !slices.Contains(nodes, cpu) {
			nodes = append(nodes, cpu)
		}
		c.NUMA = slices.Index(nodes, cpu)
	}
}

func firstBit(mask []uint, ret nvml.Return) (int, bool) {
	i := slices.IndexFunc(mask, func(word uint) bool { return word != 0 })
	if ret != nvml.SUCCESS || i < 0 {
		return 0, false
	}
	return i*bits.UintSize + bits.TrailingZeros(mask[i]), true
}

func reachable(cards []*card) []*card {
	return slices.DeleteFunc(slices.Clone(cards), func(c *card) bool { return c.handle == nil })
}
