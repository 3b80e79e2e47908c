package shell

import (
	"os/exec"
	"strings"
	"testing"
)

func TestAShellReadsBackTheSameWords(t *testing.T) {
	words := []string{"plain=1", "", "a b", `{"it's": "$HOME"}`, "`id`", "~", "line\nbreak\x1b[2J", "é*", `back\slash`}
	line := Line(append([]string{"printf", `%s\0`}, words...)...)
	out, err := exec.Command("bash", "-c", line).Output()
	if want := strings.Join(words, "\x00") + "\x00"; err != nil || string(out) != want || strings.ContainsAny(line, "\n\x1b") {
		t.Errorf("%s gave %q, %v", line, out, err)
	}
}
