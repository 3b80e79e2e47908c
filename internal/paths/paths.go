// Package paths names the places where launcherd keeps its files: the system's
// when it runs as the service, and a user's own XDG folders otherwise.
package paths

import (
	"os"
	"os/user"
	"path/filepath"
)

// The service's files.
const (
	SystemConfig    = "/etc/launcherd/launcherd.toml"
	SystemEnv       = "/etc/default/launcherd"
	SystemCatalogue = "/etc/launcherd/jobs/catalogue.toml"
	SystemState     = "/var/lib/launcherd"
	SystemSocket    = "/run/launcherd/control.sock"
	SystemLeases    = "/run/launcherd-leases"
	SystemRuntimes  = "/opt/launcherd/runtimes"
)

// SystemPath is the PATH that systemd gives a service, and that Slurm's hooks start from.
const SystemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// UserConfig returns the user's configuration file.
func UserConfig() string { return xdg("XDG_CONFIG_HOME", ".config", "launcherd/launcherd.toml") }

// UserState returns the folder for the user's records, logs and control socket.
func UserState() string { return xdg("XDG_STATE_HOME", ".local/state", "launcherd") }

// SocketIn returns the control socket of a state folder whose configuration names no other.
func SocketIn(stateDir string) string { return filepath.Join(stateDir, "control.sock") }

// UserRuntimes returns the folder that holds the user's installed runtimes, one folder each.
func UserRuntimes() string { return xdg("XDG_DATA_HOME", ".local/share", "launcherd/runtimes") }

// UserCache returns the folder for what the user's jobs have compiled.
func UserCache() string { return xdg("XDG_CACHE_HOME", ".cache", "launcherd/compiled") }

// Home returns the user's home folder, also where HOME is unset, as it can be
// under cron and in batch jobs. A user who has none gets "/", as at login.
func Home() string {
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		return home
	}
	if u, err := user.Current(); err == nil && filepath.IsAbs(u.HomeDir) {
		return u.HomeDir
	}
	return "/"
}

// xdg follows the XDG specification, by which a relative folder counts as unset.
func xdg(variable, underHome, name string) string {
	if dir := os.Getenv(variable); filepath.IsAbs(dir) {
		return filepath.Join(dir, name)
	}
	return filepath.Join(Home(), underHome, name)
}
