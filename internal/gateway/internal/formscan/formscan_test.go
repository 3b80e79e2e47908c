package formscan_test

import (
	"bytes"
	"io"
	"mime/multipart"
	"strings"
	"testing"

	"launcherd/internal/gateway/internal/formscan"
)

func part(name, value string) string {
	return "--b\r\nContent-Disposition: form-data; name=\"" + name + "\"\r\n\r\n" + value + "\r\n"
}

var forms = []struct{ body, value, problem string }{
	{body: part("model", "a") + part("file", "--b\r\n\r\n") + "--b--\r\n", problem: "part 2"},
	{body: part("model", "a") + part("file", "x--b\r\n\r\n") + "--b--\r\n", value: "a"},
	{body: "preamble\r\n" + part("model", "a") + part("model", "b") + "--b--", value: "b"},
	{body: part("model", "") + "--b--"},
	{body: part("file", `name="model"`) + "--b--"},
	{body: part("model", "a"), problem: "closing boundary"},
	{body: "{}", problem: "Content-Type"},
	{body: "--b\r\nX: y\r\n\r\nz\r\n--b--", problem: "Content-Disposition"},
	{body: strings.Repeat(part("x", ""), 1001) + "--b--", problem: "1000 parts"},
}

func TestLastFieldIsFoundOrTheFaultNamed(t *testing.T) {
	for _, f := range forms {
		start, end, err := formscan.Find([]byte(f.body), "b", "model")
		if (err != nil) != (f.problem != "") || err != nil && !strings.Contains(err.Error(), f.problem) || f.body[start:end] != f.value {
			t.Errorf("%.200q: got %q, %v", f.body, f.body[start:end], err)
		}
	}
}

func standard(body []byte) (value []byte, err error) {
	for r := multipart.NewReader(bytes.NewReader(body), "b"); err == nil; {
		var p *multipart.Part
		if p, err = r.NextRawPart(); err == nil && p.FormName() == "model" {
			value, err = io.ReadAll(p)
		}
	}
	return value, err
}

func FuzzAgreesWithMimeMultipart(f *testing.F) {
	for _, form := range forms[:len(forms)-1] {
		f.Add([]byte(form.body), "m")
	}
	f.Fuzz(func(t *testing.T, text []byte, name string) {
		// Any text gives an error or a place inside it.
		if start, end, _ := formscan.Find(text, "b", "model"); start < 0 || end < start || end > len(text) {
			t.Fatalf("got %d:%d", start, end)
		}
		// As a file in a proper form, it hides nothing.
		body := []byte(part("file", string(text)) + part("model", name) + part("more", string(text)) + "--b--\r\n")
		if bytes.Count(body, []byte("\n--b")) != 3 {
			return
		}
		start, end, err := formscan.Find(body, "b", "model")
		if want, _ := standard(body); err != nil || !bytes.Equal(body[start:end], want) {
			t.Fatalf("got %q, %v; want %q", body[start:end], err, want)
		}
	})
}
