package pluginhost

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hashicorp/go-plugin"
	"golang.org/x/sys/unix"
)

// maxSocketDir leaves room for a name in the 107 bytes of a socket's path.
const maxSocketDir = 80

// A meeting is how the daemon finds a plugin's socket. The plugin listens in a
// folder that only this user can enter. The daemon takes hold of the socket and
// removes the folder, so no one else can connect, and no crash leaves a file behind.
type meeting struct {
	socketDir   string
	dir, socket *os.File
}

// open takes charge of dir, and returns a name for it that the plugin can listen in.
func (m *meeting) open(dir string) (short string, err error) {
	m.socketDir = dir
	if filepath.IsAbs(dir) && len(dir) <= maxSocketDir {
		return dir, nil
	}
	if m.dir, err = os.OpenFile(dir, unix.O_PATH, 0); err != nil {
		return "", err
	}
	return pathOf(m.dir), nil
}

// PluginToHost turns the address in a handshake into one to dial.
func (m *meeting) PluginToHost(network, address string) (_, _ string, err error) {
	if network == "unix" && m.socket == nil {
		if m.socket, err = os.OpenFile(filepath.Join(m.socketDir, filepath.Base(address)), unix.O_PATH, 0); err == nil {
			return network, pathOf(m.socket), os.RemoveAll(m.socketDir)
		}
	}
	return "", "", fmt.Errorf("%s is not a Unix socket in $%s", address, plugin.EnvUnixSocketDir)
}

// HostToPlugin is for services that a host offers its plugins.
func (*meeting) HostToPlugin(string, string) (_, _ string, err error) {
	return "", "", errors.ErrUnsupported
}

func (m *meeting) close() {
	m.dir.Close()
	m.socket.Close()
	os.RemoveAll(m.socketDir)
}

// pathOf returns a short name for f, which holds for as long as f is open.
func pathOf(f *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), f.Fd()) }
