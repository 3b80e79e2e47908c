package ranks

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// This file is how the nodes meet: rank 0 leads, and the others follow.

func (p Place) address() string { return net.JoinHostPort(p.Master, strconv.Itoa(p.Port+portsEach-1)) }

func follow(ctx context.Context, p Place, ours hello, waiting func(string)) ([]peer, error) {
	waiting("waiting for rank 0 at " + p.address())
	dialer := net.Dialer{Timeout: greetFor, KeepAliveConfig: keepAlive}
	for tick := time.Tick(200 * time.Millisecond); ctx.Err() == nil; <-tick {
		conn, err := dialer.DialContext(ctx, "tcp", p.address())
		if missing, ok := errors.AsType[*net.DNSError](err); ok && missing.IsNotFound {
			return nil, fmt.Errorf("there is no host %q: give --master-addr the address of rank 0", p.Master)
		} else if err != nil {
			continue
		}
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		first := newPeer(conn)
		first.tell(ours)
		waiting("waiting for the other nodes")
		return []peer{first}, first.hear()
	}
	return nil, ctx.Err()
}

func lead(ctx context.Context, p Place, ours hello, waiting func(string)) (peers []peer, err error) {
	if _, err := netip.ParseAddr(p.Master); err != nil {
		p.Master = "" // which address the others know by that name is not for us to guess
	}
	l, err := (&net.ListenConfig{KeepAliveConfig: keepAlive}).Listen(ctx, "tcp", p.address())
	if err != nil {
		return nil, fmt.Errorf("%w: rank 0 must run at --master-addr, with a --master-port that is free", err)
	}
	defer l.Close()
	defer context.AfterFunc(ctx, func() { l.Close() })()

	for note := ""; len(peers) < p.Nodes-1; {
		waiting(fmt.Sprintf("waiting for the other nodes: %d of %d have joined%s", len(peers)+1, p.Nodes, note))
		conn, err := l.Accept()
		if err != nil {
			return peers, err
		}
		// Whoever does not belong is only turned away, since it may be of another job that has the same port.
		newcomer, theirs := greet(conn)
		peers = present(peers)
		if err := ours.admits(theirs, slices.ContainsFunc(peers, func(o peer) bool { return o.rank == theirs.Rank })); err != nil {
			newcomer.tell(news{Failure: err.Error()})
			conn.Close()
			note = "; one was turned away, since " + err.Error()
			continue
		}
		peers = append(peers, newcomer)
	}
	for _, peer := range peers {
		peer.tell(news{})
	}
	return peers, nil
}

func greet(conn net.Conn) (p peer, theirs hello) {
	p = newPeer(conn)
	_ = conn.SetReadDeadline(time.Now().Add(greetFor))
	_ = p.in.Decode(&theirs) // which leaves it without a version
	_ = conn.SetReadDeadline(time.Time{})
	p.rank = theirs.Rank
	return p, theirs
}

// present returns the peers that still wait, so that the rank of one that has gone is free for its next try.
func present(peers []peer) []peer {
	return slices.DeleteFunc(peers, func(p peer) bool {
		gone := !p.waits()
		if gone {
			p.conn.Close()
		}
		return gone
	})
}

// waits reports whether a peer has neither said its last nor hung up. That of a node which has lost its power takes keepAlive to tell.
func (p peer) waits() (silent bool) {
	if raw, err := p.conn.(*net.TCPConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_, _, err := unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK|unix.MSG_DONTWAIT)
			silent = errors.Is(err, unix.EAGAIN)
		})
	}
	return silent
}

func (h hello) admits(o hello, taken bool) error {
	switch {
	case o.Version != h.Version:
		return errors.New("the nodes do not run the same launcherctl")
	case o.Nodes != h.Nodes || o.Settings != h.Settings:
		return fmt.Errorf("rank %d was not given the same model and flags as rank 0: run one command on every node", o.Rank)
	case o.Devices != h.Devices:
		return fmt.Errorf("rank %d has %d GPUs, and rank 0 has %d: give every node as many", o.Rank, o.Devices, h.Devices)
	case taken || o.Rank < 1 || o.Rank >= h.Nodes:
		return fmt.Errorf("rank %d is not free: give each node its own --node-rank", o.Rank)
	}
	return nil
}
