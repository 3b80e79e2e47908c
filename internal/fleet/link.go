package fleet

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Link grades the connection between two devices. A greater Link is a better
// one, and the zero Link, the worst, also stands for a connection not known.
type Link int

// The PCIe paths, under the names that nvidia-smi gives them. NVLinks rank above these.
const (
	SYS  Link = iota // across NUMA nodes
	NODE             // across host bridges of one NUMA node
	PHB              // through one host bridge
	PXB              // through several PCIe switches
	PIX              // through at most one PCIe switch
)

var pcieNames = []string{"SYS", "NODE", "PHB", "PXB", "PIX"}

// NVLink returns the grade of a bond of n NVLinks, n being at least one.
func NVLink(n int) Link { return PIX + Link(n) }

// NVLinks returns how many NVLinks the connection has.
func (l Link) NVLinks() int { return max(0, int(l-PIX)) }

func (l Link) String() string {
	if l > PIX {
		return "NV" + strconv.Itoa(l.NVLinks())
	}
	return pcieNames[l]
}

// MarshalText writes the link as nvidia-smi does.
func (l Link) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText reads a cell of nvidia-smi's matrix, in any letter case.
func (l *Link) UnmarshalText(text []byte) error {
	name := strings.ToUpper(strings.TrimSpace(string(text)))
	if name == "SOC" { // what old drivers print
		name = "SYS"
	}
	if i := slices.Index(pcieNames, name); i >= 0 {
		*l = Link(i)
		return nil
	}
	if count, ok := strings.CutPrefix(name, "NV"); ok {
		if n, err := strconv.ParseUint(count, 10, 8); err == nil && n > 0 {
			*l = NVLink(int(n))
			return nil
		}
	}
	return fmt.Errorf("%q is not a link: expected NV followed by a number, PIX, PXB, PHB, NODE or SYS", text)
}
