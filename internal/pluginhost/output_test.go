package pluginhost

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"launcherd/internal/expect"
	"launcherd/internal/fleet"
)

func TestOutputReachesTheLogWithoutSecrets(t *testing.T) {
	r := running(t, specOf())
	r.expect("print", picked)
	r.awaitText(&r.log, `plugin=p line="own [hidden] inherited [hidden] plain plugin"`)
	expect.Contains(t, r.log.String(), "printed before the handshake")
}

func logged(secret string) (*lines, *journal) {
	log := new(journal)
	o := newOutput(slog.New(slog.NewTextHandler(log, nil)), fleet.Env{"S": {Text: secret, Secret: true}})
	return &lines{each: o.print}, log
}

func TestAFloodOfOutputIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, log := logged("")
		fmt.Fprintln(w, strings.Repeat("x", 1<<20))
		if n := len(log.String()); n < maxLine || n > maxLine+100 || cap(w.held) > 2*maxHeld {
			t.Errorf("a long line took %d bytes of log and %d of memory", n, cap(w.held))
		}
		fmt.Fprint(w, strings.Repeat("again\n", 10_000))
		time.Sleep(time.Minute)
		fmt.Fprintln(w, "later")
		expect.Contains(t, log.String()[len(log.String())-300:], "dropping", "later")
		if n := strings.Count(log.String(), "\n"); n != linesPerMinute+2 {
			t.Errorf("the log has %d lines", n)
		}
	})
}

func FuzzNoPartOfASecretIsLogged(f *testing.F) {
	f.Add(uint16(0), uint16(1), uint16(6), uint8(1))
	f.Add(uint16(maxLine-3), uint16(1), uint16(6), uint8(7))
	f.Add(uint16(1), uint16(200), uint16(1000), uint8(255)) // cut in mid-secret, and short once hidden
	f.Fuzz(func(t *testing.T, before, times, length uint16, chunk uint8) {
		secret := strings.Repeat("@", minSecret+int(length%2000))
		w, log := logged(secret + "\n" + secret)
		text := strings.Repeat("x", int(before)) + strings.Repeat(secret, int(times%256)) + "x\n"
		for piece := range slices.Chunk([]byte(text), 1+int(chunk)) {
			_, _ = w.Write(piece)
		}
		if got := log.String(); got == "" || strings.Contains(got, "@") {
			t.Errorf("the log is %q", got)
		}
	})
}
