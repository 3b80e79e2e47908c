package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"launcherd/internal/api"
	"launcherd/internal/shell"
)

// clearEndpointFile removes an earlier job's file, which others would take for a sign that this one is ready.
func clearEndpointFile(path string) error {
	if path == "" {
		return nil
	}
	if err := unix.Access(filepath.Dir(path), unix.W_OK); err != nil {
		return fmt.Errorf("cannot write in %s: %w; choose a folder of your own", filepath.Dir(path), err)
	}
	switch info, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular() || info.Size() > 0 && !beginsWith(path, "export OPENAI_BASE_URL="):
		return fmt.Errorf("%s exists and is not an endpoint file: choose another name", path)
	}
	return os.Remove(path)
}

func beginsWith(path, prefix string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, int64(len(prefix))))
	return string(start) == prefix
}

// writeEndpointFile tells the user's jobs on other nodes how to reach this one.
func (j *job) writeEndpointFile(path string) error {
	if path == "" {
		return nil
	}
	endpoint := j.endpoint
	if host, _, _ := net.SplitHostPort(j.config.Gateway.Listen[0].Addr); host == "" || net.ParseIP(host).IsUnspecified() {
		node, err := os.Hostname()
		if err != nil {
			return err
		}
		_, port, _ := net.SplitHostPort(api.Address(endpoint).Addr)
		endpoint = "http://" + net.JoinHostPort(node, port)
	}
	var text []byte
	for _, entry := range j.clientEnv(endpoint) {
		name, value, _ := strings.Cut(entry, "=")
		text = fmt.Appendf(text, "export %s=%s\n", name, shell.Word(value))
	}
	if err := j.dir.Publish(path, text); err != nil {
		return fmt.Errorf("cannot write the endpoint file: %w", err)
	}
	return nil
}
