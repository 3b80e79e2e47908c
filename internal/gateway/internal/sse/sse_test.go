package sse_test

import (
	"bufio"
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"launcherd/internal/gateway/internal/sse"
)

func TestParseFindsNameAndData(t *testing.T) {
	for event, want := range map[string][2]string{
		"data: a\n\n":                         {"", "a"},
		"event:x\r\ndata:a\r\n\r\n":           {"x", "a"},
		": c\ndata: a\ndata: b\nevent: x\n\n": {"x", "a"},
	} {
		if name, data := sse.Parse([]byte(event)); [2]string{string(name), string(data)} != want {
			t.Errorf("%q: got %q, %q", event, name, data)
		}
	}
	if _, data := sse.Parse([]byte(": data: a\n\n")); data != nil {
		t.Errorf("a comment has data %q", data)
	}
}

func TestEventOverTheLimitIsAnError(t *testing.T) {
	s := sse.NewScanner(strings.NewReader("data: 0123456789\n\n"), 16)
	if s.Scan() || !errors.Is(s.Err(), bufio.ErrTooLong) {
		t.Errorf("got %q, %v", s.Text(), s.Err())
	}
}

var wholeEvent = regexp.MustCompile(`(?s).*?(?m:^)\r?\n`)

func FuzzEventsAreWholeHoweverTheyArrive(f *testing.F) {
	f.Add("data: a\n\n\nevent: b\r\ndata: c\r\n\r\n: d\n\ndata: half\n")
	f.Fuzz(func(t *testing.T, text string) {
		want := wholeEvent.FindAllString(text, -1)
		for _, s := range []*bufio.Scanner{
			sse.NewScanner(strings.NewReader(text), 1<<30),
			sse.NewScanner(iotest.DataErrReader(iotest.OneByteReader(strings.NewReader(text))), 1<<30),
		} {
			var got []string
			for s.Scan() {
				got = append(got, s.Text())
				sse.Parse(s.Bytes())
			}
			if !slices.Equal(got, want) {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
	})
}
