package cli

import (
	"strings"
	"testing"
)

func TestChatShowsReasoningApartFromTheAnswer(t *testing.T) {
	var stream, out, thoughts strings.Builder
	for _, delta := range []string{`{"content":""}`, `{"reasoning":"Two "}`, `{"reasoning_content":"and two."}`, `{"content":"Fo"}`, `{"content":"ur"}`} {
		stream.WriteString(`data: {"choices":[{"delta":` + delta + "}]}\n\n")
	}
	reply, err := printStream(&out, &thoughts, strings.NewReader(stream.String()+"data: [DONE]\n\n"))
	if err != nil || reply != "Four" || out.String() != "Four\n" || thoughts.String() != "Two and two.\n" {
		t.Errorf("got %q and %v, printed as %q after %q", reply, err, out.String(), thoughts.String())
	}
}
