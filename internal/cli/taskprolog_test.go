package cli

import (
	"strings"
	"testing"
)

func FuzzNoTextBecomesADirectiveForSlurm(f *testing.F) {
	for _, text := range []string{"plain", "a\nexport B=1", "a\rexport B=1\x00", strings.Repeat("é", 5000) + "export B=1", strings.Repeat("\xff", 3000)} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var printed, exported strings.Builder
		printToJob(&printed, text)
		for line := range strings.Lines(printed.String()) {
			if !strings.HasPrefix(line, "print ") || len(line) >= 4096 || strings.ContainsAny(line, "\r\x00") {
				t.Errorf("printing gives the line %.200q", line)
			}
		}
		err := exportToJob(&exported, []string{"A=" + text})
		if got := exported.String(); err != nil && got != "" || err == nil && (strings.Count(got, "\n") != 1 || len(got) >= 4096) {
			t.Errorf("exporting gives %.200q and %v", got, err)
		}
	})
}
