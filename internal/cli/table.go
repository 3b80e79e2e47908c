package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// A table is printed after a blank line, with a dash in each empty cell, and not at all if it has no rows.
type table struct {
	out   io.Writer
	lines []string
}

func newTable(w io.Writer, header ...string) *table {
	return &table{w, []string{strings.Join(header, "\t")}}
}

func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = cmp.Or(fmt.Sprint(cell), "-")
	}
	t.lines = append(t.lines, strings.Join(texts, "\t"))
}

func (t *table) print() {
	if len(t.lines) > 1 {
		tabs := tabwriter.NewWriter(t.out, 0, 0, 2, ' ', 0)
		fmt.Fprintf(tabs, "\n%s\n", strings.Join(t.lines, "\n"))
		tabs.Flush()
	}
}
