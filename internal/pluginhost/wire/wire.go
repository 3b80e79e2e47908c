// Package wire is what the daemon and the plugin SDK must agree on: the
// handshake, and the code generated from plugins/routing.proto.
package wire

//go:generate ./generate.sh

import (
	"context"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
)

// Handshake changes its version only with a change that old plugins cannot follow.
var Handshake = plugin.HandshakeConfig{
	ProtocolVersion:  1,
	MagicCookieKey:   "LAUNCHERD_PLUGIN",
	MagicCookieValue: "routing",
}

// Name is what go-plugin knows the Router service by.
const Name = "router"

// Plugins describes the service to go-plugin. The daemon, which only calls it, passes nil.
func Plugins(server RouterServer) plugin.PluginSet {
	return plugin.PluginSet{Name: router{server: server}}
}

type router struct {
	plugin.NetRPCUnsupportedPlugin
	server RouterServer
}

func (r router) GRPCServer(_ *plugin.GRPCBroker, s *grpc.Server) error {
	RegisterRouterServer(s, r.server)
	return nil
}

func (router) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return NewRouterClient(conn), nil
}
