package docpage

import "testing"

func TestOnlyTheMarkedPartIsReplaced(t *testing.T) {
	const page = "x\n<!-- begin a -->\nold\n<!-- end a -->\n<!-- begin b -->\nkept\n<!-- end b -->\n"
	const want = "x\n<!-- begin a -->\n\nnew\n\n<!-- end a -->\n<!-- begin b -->\nkept\n<!-- end b -->\n"
	if got, err := Replace(page, "a", "new\n"); got != want || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	for _, broken := range []string{"", "<!-- begin a -->", "<!-- end a -->\n<!-- begin a -->"} {
		if _, err := Replace(broken, "a", "new"); err == nil {
			t.Errorf("%q was accepted", broken)
		}
	}
}

func TestACellStaysOneCell(t *testing.T) {
	const want = "| A | B |\n|---|---|\n| x\\|y | two lines |\n"
	if got := Table([][]string{{"A", "B"}, {"x|y", "two\nlines"}}); got != want {
		t.Errorf("got %q", got)
	}
}
