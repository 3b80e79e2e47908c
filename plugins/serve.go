package plugins

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"

	"launcherd/internal/pluginhost/wire"
)

const byHand = `%[1]s is a routing plugin, which launcherd starts by itself.
To use it, add this to launcherd's configuration, with your model's name for MODEL:

  [plugins.%[1]s]
  command = [%[2]q]

  [models.MODEL.routing]
  policy = %[1]q
`

// Serve answers the daemon's questions with p, and ends the program when the
// daemon ends. It takes over standard input; what the program prints goes to the
// daemon's log. In a program run by hand, Serve says how to configure it and exits.
func Serve(p Plugin) {
	if p.Route == nil {
		panic("plugins.Serve: the Plugin has no Route")
	}
	if os.Getenv(wire.Handshake.MagicCookieKey) != wire.Handshake.MagicCookieValue {
		path, _ := os.Executable()
		fmt.Fprintf(os.Stderr, byHand, filepath.Base(path), path)
		os.Exit(2)
	}
	go func() {
		// The daemon holds the other end, which closes however the daemon dies
		// and whatever wrappers stand between the two.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: wire.Handshake,
		Plugins:         wire.Plugins(server{plugin: p}),
		GRPCServer:      plugin.DefaultGRPCServer,
		Logger:          hclog.New(&hclog.LoggerOptions{Level: hclog.Error, DisableTime: true}),
	})
	os.Exit(0)
}

// A server translates between the protocol and a Plugin.
type server struct {
	wire.UnimplementedRouterServer
	plugin Plugin
}

func (s server) Describe(context.Context, *wire.DescribeRequest) (*wire.DescribeResponse, error) {
	return &wire.DescribeResponse{Headers: s.plugin.Headers, Prompt: s.plugin.Prompt}, nil
}

func (s server) Route(ctx context.Context, q *wire.RouteRequest) (_ *wire.RouteResponse, err error) {
	defer func() { // one strange request should not cost the others their plugin
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
			fmt.Fprintf(os.Stderr, "%v\n%s", err, debug.Stack())
		}
	}()
	return s.plugin.Route(ctx, requestOf(q), workersOf(q)).response(), nil
}

func requestOf(q *wire.RouteRequest) Request {
	header := make(http.Header, len(q.Headers))
	for name, value := range q.Headers {
		header.Set(name, value)
	}
	return Request{
		ID: q.Id, Model: q.Model, Stage: q.Stage, Key: q.Key, Tenant: q.Tenant, Priority: int(q.Priority),
		Route: q.Route, Header: header, Bytes: q.Bytes, Tokens: int(q.Tokens), Sequences: int(q.Sequences), Prompt: q.Prompt,
	}
}

func workersOf(q *wire.RouteRequest) []Worker {
	workers := make([]Worker, len(q.Workers))
	for i, w := range q.Workers {
		replica, _ := strconv.Atoi(w.Id[strings.LastIndexByte(w.Id, '/')+1:])
		workers[i] = Worker{
			ID: w.Id, Replica: replica, InFlight: int(w.InFlight), Running: int(w.Running), Waiting: int(w.Waiting),
			KVUsage: w.KvUsage, Cached: w.Cached,
		}
	}
	return workers
}

func (d Decision) response() *wire.RouteResponse {
	switch {
	case d.refused:
		refusal := &wire.Refusal{Status: int64(d.status), Message: strings.ToValidUTF8(d.message, "\uFFFD")}
		return &wire.RouteResponse{Decision: &wire.RouteResponse_Refusal{Refusal: refusal}}
	case d.picked:
		return &wire.RouteResponse{Decision: &wire.RouteResponse_Worker{Worker: d.worker}}
	}
	return &wire.RouteResponse{}
}
