package api

import (
	"fmt"
	"net"
	"os"
	"os/user"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A peer is the process at the other end of the control socket. The zero peer is a stranger.
type peer struct{ trusted bool }

// An identity is a process's user and all of its groups.
type identity struct {
	uid  uint32
	gids []uint32
}

func (id identity) mayOperate(ownerUID, ownerGID uint32) bool {
	return id.uid == 0 || id.uid == ownerUID || slices.Contains(id.gids, ownerGID)
}

// identify asks the kernel who made the connection.
func identify(c net.Conn) peer {
	conn, ok := c.(*net.UnixConn)
	if !ok {
		return peer{}
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return peer{}
	}
	var p peer
	_ = raw.Control(func(fd uintptr) {
		if cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			id := identity{cred.Uid, append(peerGroups(fd), cred.Gid)}
			p.trusted = id.mayOperate(uint32(os.Geteuid()), uint32(os.Getegid()))
		}
	})
	return p
}

// peerGroups returns the supplementary groups that the peer had when it connected.
func peerGroups(fd uintptr) []uint32 {
	for size := uint32(64 * 4); ; {
		groups := make([]uint32, size/4)
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS,
			uintptr(unsafe.Pointer(&groups[0])), uintptr(unsafe.Pointer(&size)), 0)
		switch errno {
		case 0:
			return groups[:size/4]
		case unix.ERANGE: // the kernel has put in the size that it needs
		default:
			return nil
		}
	}
}

func whoIsTrusted() string {
	owner, group := strconv.Itoa(os.Geteuid()), strconv.Itoa(os.Getegid())
	if u, err := user.LookupId(owner); err == nil {
		owner = u.Username
	}
	if g, err := user.LookupGroupId(group); err == nil {
		group = g.Name
	}
	return fmt.Sprintf("root, the daemon's user (%s) and its group (%s)", owner, group)
}
