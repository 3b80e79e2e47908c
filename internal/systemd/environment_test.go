package systemd

import (
	_ "embed"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// The tests of the package give the same file to systemd itself.
//
//go:embed testdata/environment
var environmentFile string

func TestAnEnvironmentFileIsReadAsSystemdReadsIt(t *testing.T) {
	want := map[string]string{
		"T_PLAIN": "/data/hf", "T_SPACED": "two  words", "T_DOLLAR": "pa$WORD#1 # not a comment", "T_SINGLE": "a\\b\nT_INSIDE=c",
		"T_DOUBLE": `a"b\n$HOMEcd"e"`, "T_CONTINUED": `ab\c`, "T_EMPTY": "", "T_TWICE": "2",
	}
	for _, end := range []string{"\n", "\r\n"} {
		if diff := cmp.Diff(want, ParseEnvironment(strings.ReplaceAll(environmentFile, "\n", end))); diff != "" {
			t.Errorf("with %q (-want +got):\n%s", end, diff)
		}
	}
}

func FuzzAQuotedValueIsKept(f *testing.F) {
	f.Add(environmentFile)
	f.Fuzz(func(t *testing.T, value string) {
		value = strings.ToValidUTF8(strings.NewReplacer("'", "", "\r", "").Replace(value), "")
		if env := ParseEnvironment("A='" + value + "' \n"); len(env) != 1 || env["A"] != value {
			t.Errorf("%q gives %q", value, env)
		}
	})
}
