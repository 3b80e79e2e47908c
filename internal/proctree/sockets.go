package proctree

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/prometheus/procfs"
)

func listening() procfs.NetTCP {
	const listen = 0x0a
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	v4, _ := fs.NetTCP()  //nolint:staticcheck // netlink would be quicker, but this is seldom run
	v6, _ := fs.NetTCP6() //nolint:staticcheck // as above; the file is absent without IPv6
	var found procfs.NetTCP
	for _, s := range slices.Concat(v4, v6) {
		if s.St == listen {
			found = append(found, s)
		}
	}
	return found
}

// socketFile is what a descriptor of a socket links to.
func socketFile(inode uint64) string { return "socket:[" + strconv.FormatUint(inode, 10) + "]" }

// Listeners returns the inodes of the sockets that listen on a TCP port.
func Listeners(port int) (inodes []uint64) {
	for _, s := range listening() {
		if s.LocalPort == uint64(port) {
			inodes = append(inodes, s.Inode)
		}
	}
	return inodes
}

// Owns reports whether the tree's processes have every one of the sockets open.
func (t Tree) Owns(inodes []uint64) bool {
	var open []string
	for _, stat := range t {
		if p, err := procfs.NewProc(stat.PID); err == nil {
			targets, _ := p.FileDescriptorTargets() // it may have just ended
			open = append(open, targets...)
		}
	}
	return !slices.ContainsFunc(inodes, func(inode uint64) bool {
		return !slices.Contains(open, socketFile(inode))
	})
}

// A Holder is who listens on a port.
type Holder struct {
	UID  int
	PID  int // zero if it is another user's, and the caller is not root
	Name string
	Unit string // the system service that it is part of, if any
}

// Holders returns one for each TCP port that is listened on.
func Holders() map[int]Holder {
	procs, _ := procfs.AllProcs()
	slices.SortFunc(procs, func(a, b procfs.Proc) int { return a.PID - b.PID }) // systemd shares its services' sockets, and should not win
	openers := map[string]procfs.Proc{}
	for _, p := range procs {
		open, _ := p.FileDescriptorTargets() // it has just ended, or is another user's
		for _, target := range open {
			openers[target] = p
		}
	}
	holders := map[int]Holder{}
	for _, s := range listening() {
		h := Holder{UID: int(s.UID)}
		if p, ok := openers[socketFile(s.Inode)]; ok {
			h.PID = p.PID
			h.Name, _ = p.Comm()
			h.Unit = unitOf(p)
		}
		holders[int(s.LocalPort)] = h
	}
	return holders
}

var systemService = regexp.MustCompile(`^/system\.slice/(?:[^/]+\.slice/)*([^/]+\.service)(?:/|$)`)

func unitOf(p procfs.Proc) string {
	groups, _ := p.Cgroups() // it may have just ended
	for _, g := range groups {
		if found := systemService.FindStringSubmatch(g.Path); found != nil {
			return found[1]
		}
	}
	return ""
}
