package startup

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/socket"
	"launcherd/launcher/internal/record"
)

func TestAWarmUpFailsTheStartOnlyIfTheEngineIsAtFault(t *testing.T) {
	for status, fails := range map[int]bool{http.StatusOK: false, http.StatusNotFound: false, http.StatusInternalServerError: true} {
		dir := t.TempDir()
		e := Engine{
			Record: record.Record{Dir: dir}, Shim: os.Getpid(), Address: fleet.Address{Network: "unix", Addr: filepath.Join(dir, "s")},
			Name: "m", StallTimeout: time.Hour, OnStep: func(string) {},
		}
		l, err := socket.Listen(e.Address)
		if err != nil {
			t.Fatal(err)
		}
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				_ = os.WriteFile(e.Record.LogPath(), []byte("RuntimeError: no kernel image\n"), 0o600)
				w.WriteHeader(status)
			}
		})}
		go server.Serve(l) //nolint:errcheck // it ends when it is closed
		_, err = e.Await(t.Context())
		server.Close()
		if failure, failed := errors.AsType[*Failure](err); failed != fails || failed && failure.Line != "RuntimeError: no kernel image" {
			t.Errorf("after a %d: %#v", status, err)
		}
	}
}
