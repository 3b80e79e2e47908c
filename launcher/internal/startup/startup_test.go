package startup

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/socket"
	"launcherd/launcher/internal/record"
)

func TestAFailedProofQuotesTheReplyOrTheLogOfAnEngineThatDied(t *testing.T) {
	const logged, replied = "RuntimeError: no kernel image", "Please install vllm[audio]"
	for dies, want := range map[bool]string{false: replied, true: logged} {
		dir := t.TempDir()
		e := Engine{
			Record: record.Record{Dir: dir}, Shim: os.Getpid(), Address: fleet.Address{Network: "unix", Addr: filepath.Join(dir, "s")},
			Name: "m", StallTimeout: time.Hour, OnStep: func(string) {},
		}
		l, err := socket.Listen(e.Address)
		if err != nil {
			t.Fatal(err)
		}
		var dead atomic.Bool
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				dead.Store(dies)
				_ = os.WriteFile(e.Record.LogPath(), []byte(logged+"\n"), 0o600)
				http.Error(w, `{"error":{"message":"`+replied+`"}}`, http.StatusInternalServerError)
			} else if dead.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		})}
		go server.Serve(l) //nolint:errcheck // it ends when it is closed
		_, err = e.Await(t.Context())
		server.Close()
		if failure, failed := errors.AsType[*Failure](err); !failed || failure.Line != want {
			t.Errorf("want a failure with %q, got %#v", want, err)
		}
	}
}
