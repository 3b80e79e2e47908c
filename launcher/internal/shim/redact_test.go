package shim

import (
	"slices"
	"strings"
	"testing"
)

func redact(text string, piece int, secrets ...string) string {
	var out strings.Builder
	r := newRedactor(&out, secrets)
	for p := range slices.Chunk([]byte(text), piece) {
		_, _ = r.Write(p)
	}
	r.Flush()
	return out.String()
}

func TestSecretsAreHiddenHoweverTheOutputIsDivided(t *testing.T) {
	const text = "a=hf_secret b=hf_secret_longer offline=1 c=hf_sec"
	for piece := 1; piece <= len(text); piece++ {
		if got := redact(text, piece, "hf_secret", "hf_secret_longer", "1"); got != "a=[hidden] b=[hidden] offline=1 c=hf_sec" {
			t.Errorf("in pieces of %d: %s", piece, got)
		}
	}
}

func TestOutputWithNoLineEndIsNotHeldBack(t *testing.T) {
	var out strings.Builder
	_, _ = newRedactor(&out, []string{"hf_secret"}).Write([]byte("loading..."))
	if out.String() != "loading..." {
		t.Errorf("got %q", out.String())
	}
}

func FuzzRedactorAgreesWithReplaceAll(f *testing.F) {
	f.Add("aaaaaaab aaaaaab", "aaaaab", uint8(2))
	f.Fuzz(func(t *testing.T, text, secret string, piece uint8) {
		if len(secret) < minSecret {
			t.Skip()
		}
		if got, want := redact(text, int(piece)+1, secret), strings.ReplaceAll(text, secret, "[hidden]"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
