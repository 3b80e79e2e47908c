package dynamo

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/socket"
)

const (
	endpoint         = "generate" // that takes a worker's inferences
	prefillComponent = "prefill"

	askTimeout = 2 * time.Second
	maxReply   = 16 << 20 // a worker takes about 1 kB of a roster
)

// A Frontend is a client of one.
type Frontend struct {
	address fleet.Address
	http    *http.Client
}

// NewFrontend returns a client of the frontend at a.
func NewFrontend(a fleet.Address) Frontend { return Frontend{a, socket.Client(a)} }

// Close drops the client's idle connections.
func (f Frontend) Close() { f.http.CloseIdleConnections() }

// ReadyPath is where a frontend answers 200 if it can serve a model. Its /health does so with no worker at all.
func ReadyPath(model string) string { return "/v1/models/" + url.PathEscape(model) + "/ready" }

var errBlind = errors.New("the frontend serves on, but cannot reach etcd to list its workers")

// Roster asks the frontend which workers it knows of.
func (f Frontend) Roster(ctx context.Context, model string) (fleet.Roster, error) {
	var l listing
	for _, path := range []string{"/health", ReadyPath(model)} {
		if err := f.get(ctx, path, &l); err != nil {
			return fleet.Roster{}, err
		}
	}
	if len(l.Instances) == 0 && l.Ready {
		return fleet.Roster{}, errBlind
	}
	addresses, err := net.InterfaceAddrs()
	return fleet.Roster{Frontend: f.address, Members: l.members(addresses)}, err
}

// get decodes a reply of any status, since a model that is not ready is a 404 or a 503.
func (f Frontend) get(ctx context.Context, path string, into any) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost"+path, nil)
	if err != nil {
		return err
	}
	resp, err := f.http.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxReply))
	if err != nil || len(body) == 0 {
		return err
	}
	return json.Unmarshal(body, into)
}

// A listing is what the frontend's two pages say.
type listing struct {
	Ready      bool
	Instances  []instance
	Namespaces map[string]struct {
		Ready   bool
		Missing []string `json:"missing_worker_types"`
	}
}

type instance struct {
	ID                  json.Number `json:"instance_id"` // beyond both 2^53 and 2^63
	Namespace, Endpoint string
	Transport           struct{ TCP string } // "HOST:PORT/..."
}

// members takes the node's own addresses.
func (l listing) members(own []net.Addr) map[string]fleet.Member {
	members := map[string]fleet.Member{}
	for _, i := range l.Instances { // these are of every model in the store
		if namespace, ours := l.Namespaces[i.Namespace]; ours && i.Endpoint == endpoint {
			members[i.ID.String()] = fleet.Member{Serves: namespace.Ready, Unpaired: len(namespace.Missing) > 0, Remote: i.remote(own)}
		}
	}
	return members
}

func (i instance) remote(own []net.Addr) bool {
	address, _, _ := strings.Cut(i.Transport.TCP, "/")
	host, _, _ := net.SplitHostPort(address)
	ip := net.ParseIP(host)
	return ip != nil && !ip.IsLoopback() && !slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(ip)
	})
}
