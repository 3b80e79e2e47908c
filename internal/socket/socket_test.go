package socket

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"launcherd/internal/fleet"
)

func TestASocketIsTakenOverOnlyFromTheDead(t *testing.T) {
	a := fleet.Address{Network: "unix", Addr: filepath.Join(t.TempDir(), strings.Repeat("d", 150), "s.sock")}
	first, err := Listen(a)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Listen(a); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("beside a live listener: %v", err)
	}
	net.Listener(first.(unixListener).UnixListener).Close() // as a crash would, leaving the file

	second, err := Listen(a)
	if err != nil {
		t.Fatalf("after a dead one: %v", err)
	}
	second.Close()
	if _, err := os.Lstat(a.Addr); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after a close: %v", err)
	}
}

func TestAFileThatIsNoSocketIsLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notes")
	if err := os.WriteFile(path, []byte("precious"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := Listen(fleet.Address{Network: "unix", Addr: path})
	if text, _ := os.ReadFile(path); err == nil || string(text) != "precious" {
		t.Errorf("got %v, and the file holds %q", err, text)
	}
}
