package batch

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"launcherd/internal/batch/rows"
)

// A template is text with {fields} in it, which is kept as the inside of a JSON
// string. A row's values are spliced in as they were written, and never read as template.
type template struct {
	fields []string
	around []string // before each field, and after the last
}

const fieldName = `[\pL_](?:[\pL\pM\pN_. -]*[\pL\pM\pN_])?`

// Braces around anything but a name are text, so that a prompt can show JSON or code.
var placeholder = regexp.MustCompile(`\{\{` + fieldName + `\}\}|\{` + fieldName + `\}`)

func parseTemplate(text string) (t template) {
	var literal strings.Builder
	end := 0
	for _, match := range placeholder.FindAllStringIndex(text, -1) {
		literal.WriteString(text[end:match[0]])
		inside := text[match[0]+1 : match[1]-1]
		if end = match[1]; inside[0] == '{' {
			literal.WriteString(inside)
			continue
		}
		t.fields, t.around = append(t.fields, inside), append(t.around, escape(literal.String()))
		literal.Reset()
	}
	t.around = append(t.around, escape(literal.String()+text[end:]))
	return t
}

func escape(text string) string { return unquoted(rows.Quote(text)) }

func unquoted(quoted string) string { return quoted[1 : len(quoted)-1] }

// check reports the first field that row has no value for.
func (t template) check(row rows.Object) error {
	for _, name := range t.fields {
		if value := row.Find(name); !value.Exists() {
			return fmt.Errorf("the prompt needs the field %q, and this row has %.300s", name, fmt.Sprintf("%q", row.Names()))
		} else if value.Type == gjson.Null {
			return fmt.Errorf("the prompt needs the field %q, which is null here", name)
		}
	}
	return nil
}

// fill returns a JSON string. A value that is not text goes in as its JSON.
func (t template) fill(row rows.Object) string {
	var text strings.Builder
	text.WriteString(`"` + t.around[0])
	for i, name := range t.fields {
		if value := row.Find(name); value.Type == gjson.String {
			text.WriteString(unquoted(value.Raw))
		} else {
			text.WriteString(escape(value.Raw))
		}
		text.WriteString(t.around[i+1])
	}
	return text.String() + `"`
}
