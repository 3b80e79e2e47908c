package ranks

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"launcherd/internal/fleet"
)

const (
	version    = 1
	gatherFor  = 10 * time.Minute // for all nodes to turn up
	greetFor   = 10 * time.Second
	maxMessage = 64 << 10 // of all that a connection carries
)

// keepAlive notices within a minute that a node has lost its power or its network.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 15 * time.Second, Interval: 5 * time.Second, Count: 8}

// ErrFinished is the cause with which a group ends when rank 0 has done its work.
var ErrFinished = errors.New("rank 0 has finished")

// An Offer is what every node of a group must have alike.
type Offer struct {
	Devices  int    `json:"devices"`
	Settings string `json:"settings"` // a digest
}

// A hello is the first message, from a node to rank 0.
type hello struct {
	Version int `json:"version"`
	Nodes   int `json:"nodes"`
	Rank    int `json:"rank"`
	Offer
}

// news is every later message. The empty one says that all have joined, and any other is the last.
type news struct {
	Failure  string `json:"failure,omitempty"`
	Finished bool   `json:"finished,omitempty"`
}

type peer struct {
	rank int
	conn net.Conn
	in   *json.Decoder
}

func newPeer(conn net.Conn) peer {
	return peer{conn: conn, in: json.NewDecoder(io.LimitReader(conn, maxMessage))}
}

// tell drops any error, since a peer that has gone is noticed by hear.
func (p peer) tell(message any) { _ = json.NewEncoder(p.conn).Encode(message) }

func (p peer) hear() error {
	var n news
	switch err := p.in.Decode(&n); {
	case err != nil:
		return fmt.Errorf("rank %d has been killed, or its node cannot be reached", p.rank)
	case n.Finished:
		return ErrFinished
	case n.Failure != "":
		return errors.New(n.Failure)
	}
	return nil
}

// A Group is one node's ties to the others.
type Group struct {
	Rank  fleet.Rank
	peers []peer
	once  sync.Once
	life  context.Context
	end   context.CancelCauseFunc
}

// Join returns once every node has joined, and meanwhile says what it waits for.
func Join(ctx context.Context, p Place, o Offer, waiting func(string)) (*Group, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, gatherFor, fmt.Errorf("not all %d nodes have joined in %s: check that each runs this command, and can reach %s", p.Nodes, gatherFor, p.address()))
	defer cancel()
	meet := follow
	if p.Rank == 0 {
		meet = lead
	}
	peers, err := meet(ctx, p, hello{version, p.Nodes, p.Rank, o}, waiting)
	g := &Group{peers: peers}
	if g.life, g.end = context.WithCancelCause(context.Background()); err != nil {
		return nil, g.End(cmp.Or(context.Cause(ctx), err))
	}
	// The engines use the addresses that have just worked. A node's own name often leads to loopback.
	local, master := hostOf(peers[0].conn.LocalAddr()), hostOf(peers[0].conn.RemoteAddr())
	if p.Rank == 0 {
		master = local
	}
	g.Rank = fleet.Rank{
		Nodes: p.Nodes, Index: p.Rank, Devices: o.Devices,
		Master: master.String(), Port: p.Port, DataPort: p.Port + 1, Host: local.String(), Interface: interfaceOf(local),
	}
	for _, peer := range peers {
		go func() { _ = g.End(cmp.Or(peer.hear(), errors.New("the nodes do not understand each other"))) }()
	}
	return g, nil
}

// Life is done once the group has ended, with the reason as its cause.
func (g *Group) Life() context.Context { return g.life }

// End ends the group on every node, and returns the reason: this one, unless another has come first.
func (g *Group) End(reason error) error {
	g.once.Do(func() {
		for _, p := range g.peers {
			p.tell(news{Failure: reason.Error(), Finished: errors.Is(reason, ErrFinished)})
			p.conn.Close()
		}
		g.end(reason)
	})
	return context.Cause(g.life)
}

func hostOf(a net.Addr) netip.Addr { return a.(*net.TCPAddr).AddrPort().Addr().Unmap() }

// interfaceOf returns the name of the one that has an address, or "".
func interfaceOf(host netip.Addr) string {
	interfaces, _ := net.Interfaces()
	for _, i := range interfaces {
		addresses, _ := i.Addrs()
		if slices.ContainsFunc(addresses, func(a net.Addr) bool { n, ok := a.(*net.IPNet); return ok && n.IP.Equal(host.AsSlice()) }) {
			return i.Name
		}
	}
	return ""
}
