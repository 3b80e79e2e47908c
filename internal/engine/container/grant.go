package container

import (
	"strings"

	"launcherd/internal/fleet"
	"launcherd/internal/shell"
)

// A Grant is what the packaged service must be allowed before it can use a container engine. The package allows none.
type Grant struct {
	Risk     string
	File     string // the drop-in
	Commands []string
}

// GrantFor returns that of an engine.
func GrantFor(engine fleet.ContainerEngine) Grant {
	var g Grant
	var settings []string
	switch engine {
	case fleet.Docker:
		g.Risk = "Docker's group amounts to root, for the daemon, its plugins and whoever can change its configuration"
		settings = []string{"SupplementaryGroups=docker"}
	case fleet.Podman:
		g.Risk = "that takes away most of its sandbox, and lets it run setuid programs"
		g.Commands = append(g.Commands, "sudo usermod --add-subuids 2000000000-2000065535 --add-subgids 2000000000-2000065535 launcherd")
		// Podman needs newuidmap, and each of the settings that filter system calls forbids gaining privileges.
		settings = strings.Fields(`NoNewPrivileges=no CapabilityBoundingSet=~ SystemCallFilter= SystemCallArchitectures= RestrictAddressFamilies=
			ProtectKernelTunables=no ProtectKernelModules=no ProtectKernelLogs=no ProtectHostname=no
			RestrictSUIDSGID=no RestrictRealtime=no LockPersonality=no Environment=XDG_RUNTIME_DIR=/run/launcherd`)
	case fleet.Apptainer:
		g.Risk = "it may then mount file systems in namespaces of its own, which opens more of the kernel to it"
		settings = []string{"SystemCallFilter=@mount"}
	}
	file, commands := shell.DropIn("launcherd.service", string(engine), settings...)
	g.File, g.Commands = file, append(g.Commands, commands...)
	return g
}
