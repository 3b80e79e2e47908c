package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"launcherd/internal/batch"
)

// shownFor returns what a batch that is a quarter done shows in so much time.
func shownFor(t *testing.T, length time.Duration, terminal bool) string {
	out, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	synctest.Test(t, func(*testing.T) {
		p := &progress{out: out, live: terminal, began: time.Now()}
		for show := showBatch(p); time.Since(p.began) < length; time.Sleep(time.Second) {
			show(batch.Progress{Done: 2500, Total: 10000, Failed: 2, PerSecond: 50})
		}
	})
	text, _ := os.ReadFile(out.Name())
	return string(text)
}

func TestABatchShowsABarOnATerminalAndPlainLinesInALog(t *testing.T) {
	const state = "25% 2,500/10,000, 50.0 rows/s, 2m30s left, 2 failed"
	if got, want := shownFor(t, time.Second, true), "\r[0s] █████░░░░░░░░░░░░░░░ "+state+"\x1b[K"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	var want strings.Builder
	for at := range strings.FieldsSeq("1s 3s 7s 15s 31s 1m1s 1m31s") {
		want.WriteString("[" + at + "] " + state + "\n")
	}
	if got := shownFor(t, 2*time.Minute, false); got != want.String() {
		t.Errorf("got:\n%swant:\n%s", got, &want)
	}
}
