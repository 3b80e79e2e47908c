package rows

import (
	"bytes"
	"compress/gzip"
	"encoding/csv"
	"encoding/json"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

var needed = []string{"text"}

func collect(all iter.Seq2[Row, error]) (texts []string, lines []int, problems string) {
	for row, err := range all {
		if err != nil {
			problems += err.Error() + "\n"
		} else {
			texts, lines = append(texts, row.JSON), append(lines, row.Line)
		}
	}
	return texts, lines, problems
}

func parseText(name, text string) (texts []string, lines []int, problems string) {
	return collect(parse(name, strings.NewReader(text), needed))
}

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text)
	w.Close()
	return out.String()
}

func utf16(order unicode.Endianness, text string) string {
	encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

func TestFilesAsPeopleSaveThemGiveTheSameRows(t *testing.T) {
	const table = "id,text\n007,\"café, \"\"hot\"\"\"\n2,\"two\nlines\"\n"
	want := []string{`{"id":"007","text":"café, \"hot\""}`, `{"id":"2","text":"two\nlines"}`}
	objects := strings.Join(want, "\n") + "\n"
	separated := strings.NewReplacer("id,", "id§", "7,", "7§", "2,", "2§").Replace(table)
	files := map[string]string{
		"semicolons.csv":   strings.ReplaceAll(separated, "§", ";"),
		"tabs.tsv":         strings.ReplaceAll(separated, "§", "\t"),
		"bars.txt":         strings.ReplaceAll(separated, "§", "|"),
		"padded.csv":       strings.ReplaceAll(separated, "§", ", "),
		"hint.csv":         "sep=;\n" + strings.ReplaceAll(separated, "§", ";"),
		"title.csv":        "Reviews, by text length\n,\n" + table,
		"empty cells.csv":  strings.Replace(table, "\n2", "\n,\n , \n2", 1),
		"spare column.csv": strings.NewReplacer("text\n", "text,\n", "\"\n", "\",\n").Replace(table),
		"joined.csv":       strings.Replace(table, "\n2", "\n\ufeffid,text\n2", 1),
		"joined.jsonl":     want[0] + "\n\ufeff" + want[1],
	}
	for ext, text := range map[string]string{".csv": table, ".jsonl": objects} {
		files["clean"+ext] = text
		files["mark"+ext] = "\ufeff" + text
		files["crlf"+ext] = strings.ReplaceAll(text, "\n", "\r\n")
		files["blank rows"+ext] = "\n" + text + "\n \n"
		files["no last ending"+ext] = strings.TrimSuffix(text, "\n")
		files["little-endian"+ext] = utf16(unicode.LittleEndian, text)
		files["big-endian"+ext] = utf16(unicode.BigEndian, text)
		files["zipped"+strings.ToUpper(ext)+".gz"] = zipped(text[:20]) + zipped(text[20:])
		files["unnamed "+ext[1:]] = zipped("\ufeff" + text)
	}
	for name, text := range files {
		got, _, problems := parseText(name, text)
		if diff := cmp.Diff(want, got); diff != "" || problems != "" {
			t.Errorf("%s (-want +got):\n%s%s", name, diff, problems)
		}
	}
}

func TestARowKnowsTheLineThatItBeginsOn(t *testing.T) {
	_, lines, _ := parseText("a.csv", "Title\n\nid,TEXT\n1,\"a\n\nb\"\n\n2,c\n"+strings.Repeat("\n", 40)+"3,d")
	if want := []int{4, 8, 49}; !slices.Equal(lines, want) {
		t.Errorf("got the lines %v, want %v", lines, want)
	}
}

func TestInATableOfOneColumnACommaIsText(t *testing.T) {
	got, _, problems := parseText("a.csv", "text\nwell, then; no\n")
	if want := []string{`{"text":"well, then; no"}`}; !slices.Equal(got, want) || problems != "" {
		t.Errorf("got %q %s", got, problems)
	}
}

func TestWhatCannotBeReadIsRefusedWithItsLineAndCause(t *testing.T) {
	whole := zipped("{}\n{}\n")
	for _, c := range []struct{ name, text, want string }{
		{"a.csv", "id,text\n1,caf\xe9\n", "a.csv:2: this line has bytes that are not text"},
		{"a.jsonl", "{}\n{\x00}\n", "a.jsonl:2: this line has bytes that are not text"},
		{"a.csv", "id,text\r1,a\r", "a.csv:1: lines here end in a bare carriage return"},
		{"a.jsonl", "{}\r{}\r", "a.jsonl:1: lines here end in a bare carriage return"},
		{"a.csv", "id,text\n1,a,b\n", "a.csv:2: the header has 2 columns and this row has 3"},
		{"a.csv", "id,text\n1\n", "a.csv:2: the header has 2 columns and this row has 1"},
		{"a.csv", "id,text\n1,\"a\n2,b\n", "a.csv:2: this row has a stray or unclosed quote"},
		{"a.csv", "id,text\n1,a 5\" nail\n", "a.csv:2: this row has a stray or unclosed quote"},
		{"a.csv", "Report\nid,body\n1,a\n", `a.csv:2: the prompt needs a column "text"`},
		{"a.csv", "text,text\n", `a.csv:1: two columns are named "text"`},
		{"a.csv", "Text\nid,text\n1,a\n", "a.csv:1: either this or line 2 could be the header"},
		{"a.json", "[\n{}\n]\n", "a.json:1: this is one JSON document"},
		{"a.jsonl", "{}\n\n7\n", `a.jsonl:3: "7" is not a JSON object`},
		{"a.jsonl", "{}\n{'text': 1}\n", "a.jsonl:2: this is not valid JSON"},
		{"a.jsonl.gz", whole[:len(whole)-4], "the gzipped file is cut short"},
		{"a.jsonl", strings.Repeat(" ", MaxSize+1), "a.jsonl:1: this line is longer than the limit of 64 MiB"},
		{"a.csv", "id,text\n1,\"" + strings.Repeat(strings.Repeat("a", 1<<20)+"\n", 64), "a.csv:2: this row is longer than the limit of 64 MiB"},
	} {
		if _, _, problems := parseText(c.name, c.text); !strings.Contains(problems, c.want) {
			t.Errorf("%.40q: got %q, want %q", c.text, problems, c.want)
		}
	}
}

func TestReadingGoesOnPastWhatIsNoFile(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, err := range []error{syscall.Mkfifo("pipe", 0o600), os.WriteFile("a.csv", []byte("text\n"), 0o600), os.WriteFile("b", []byte("{}"), 0o600)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	got, _, problems := collect(Read([]string{"absent", "pipe", "-", ".", "a.csv", "b"}, nil))
	for _, want := range []string{"cannot read absent", "pipe is not a file", "- is not a file", ". is a folder", "a.csv is not JSON Lines; for a table, give a --prompt"} {
		if !strings.Contains(problems, want) {
			t.Errorf("no %q in:\n%s", want, problems)
		}
	}
	if !slices.Equal(got, []string{"{}"}) {
		t.Errorf("got the rows %q", got)
	}
}

func TestATemplatesFileReadsTheSameFromWindows(t *testing.T) {
	path := filepath.Join(t.TempDir(), "prompt.txt")
	if err := os.WriteFile(path, []byte(utf16(unicode.LittleEndian, "Say:\r\n{text}\r\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	if got, err := ReadText(path); got != "Say:\n{text}" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAFieldIsFoundAsAPersonMeansIt(t *testing.T) {
	o := Members(`{"Text":1,"ab":2,"AB":3,"meta":{"Lang":4},"a.b":5,"twice":6,"twice":7}`)
	for name, want := range map[string]string{"text": "1", "AB": "3", "Ab": "", "META.lang": "4", "a.b": "5", "twice": "7", "text.x": ""} {
		if got := o.Find(name).Raw; got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func FuzzEveryRowIsAnObjectOnOneLine(f *testing.F) {
	for _, seed := range []string{"id;text\r\n1;\"a\r\nb\"\r\n", "Title\n\ntext\na,b\n", "\ufeff{\"text\": [1]}\n\n{", "\xff\xfet\x00", zipped("text\na")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		texts, lines, _ := parseText("input", text)
		for i, row := range texts {
			var fields map[string]json.RawMessage
			if json.Unmarshal([]byte(row), &fields) != nil || !utf8.ValidString(row) || strings.Contains(row, "\n") || !strings.HasSuffix(row, "}") {
				t.Errorf("got the row %q", row)
			}
			if again := Members(row).String(); !json.Valid([]byte(again)) || len(Members(row)) < len(fields) {
				t.Errorf("the members of %q are %q", row, again)
			}
			if i > 0 && lines[i] <= lines[i-1] {
				t.Errorf("got the lines %v", lines)
			}
		}
	})
}

func FuzzATableReadsBackAsItWasWritten(f *testing.F) {
	f.Add("a, \"b\"", " two\nlines", uint8(1), true)
	f.Fuzz(func(t *testing.T, first, second string, separator uint8, crlf bool) {
		if both := first + "," + second; !utf8.ValidString(both) || strings.ContainsAny(both, "\x00\r") {
			t.Skip()
		}
		var text strings.Builder
		w := csv.NewWriter(&text)
		w.Comma, w.UseCRLF = rune(separators[int(separator)%len(separators)]), crlf
		_ = w.WriteAll([][]string{{"id", "text", "more"}, {"1", first, second}})
		got, _, problems := parseText("a.csv", text.String())
		if want := `{"id":"1","text":` + Quote(first) + `,"more":` + Quote(second) + "}"; !slices.Equal(got, []string{want}) || problems != "" {
			t.Errorf("%q gave %q %s", text.String(), got, problems)
		}
	})
}
