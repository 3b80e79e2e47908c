// Package docpage writes the parts of the manual that are generated.
package docpage

import (
	"fmt"
	"strings"
)

// Replace returns a page with new text between the markers of one of its parts.
func Replace(page, part, text string) (string, error) {
	begin, end := "<!-- begin "+part+" -->", "<!-- end "+part+" -->"
	before, rest, _ := strings.Cut(page, begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return "", fmt.Errorf("it needs a line %s and then a line %s", begin, end)
	}
	return before + begin + "\n\n" + strings.TrimSpace(text) + "\n\n" + end + after, nil
}

var inCell = strings.NewReplacer("|", `\|`, "\n", " ")

// Table returns rows as Markdown. The first is the header.
func Table(rows [][]string) string {
	var b strings.Builder
	for i, row := range rows {
		for _, cell := range row {
			b.WriteString("| " + inCell.Replace(cell) + " ")
		}
		if b.WriteString("|\n"); i == 0 {
			b.WriteString(strings.Repeat("|---", len(row)) + "|\n")
		}
	}
	return b.String()
}
