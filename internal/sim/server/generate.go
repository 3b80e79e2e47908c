package server

import (
	"fmt"
	"net/http"
	"strconv"
)

const defaultOutput = 16

// A dialect is one API's way of wording generated text. Only whole and delta
// are required.
type dialect struct {
	whole func(c *call) string // the reply without streaming

	admitted func(c *call) // the events sent while the request still waits
	first    func(c *call) // those before the first token
	delta    func(c *call, text string)
	end      func(c *call)

	named bool // events have names, and the stream has no [DONE]
}

func (d dialect) answer(c *call) *apiError {
	c.limit = defaultOutput
	for _, field := range []string{"max_tokens", "max_completion_tokens", "max_output_tokens"} {
		if v := c.body.Get(field); v.Value() != nil {
			c.limit = int(v.Int())
		}
	}
	if c.limit < 1 {
		return badRequest("max_tokens", "max_tokens must be at least 1, got %d. (parameter=max_tokens, value=%[1]d)", c.limit)
	}
	if e := c.checkLength(tokensIn(c.prompt), c.limit); e != nil {
		return e
	}
	if c.body.Get("stream").Bool() {
		return d.stream(c)
	}
	if !d.named && len(c.body.Get("stream_options").Map()) > 0 {
		return badRequest("stream_options", "Stream options can only be defined when `stream=True`. (parameter=stream_options)")
	}
	if e := c.run(func() {}, func(int) {}); e != nil {
		return e
	}
	return c.reply("%s", d.whole(c))
}

func (d dialect) stream(c *call) *apiError {
	optional := func(f func(*call)) {
		if f != nil {
			f(c)
		}
	}
	e := c.run(func() {
		c.w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		c.flush()
		optional(d.admitted)
	}, func(n int) {
		if c.made == n {
			optional(d.first)
		}
		d.delta(c, words(c.made-n, c.made))
	})
	switch {
	case e == nil:
		optional(d.end)
	case e != engineDied:
		return e
	case d.named:
		c.send("error", "%s", e.render(c.r.URL.Path))
	default:
		c.send("", "%s", e.render(c.r.URL.Path))
	}
	if !d.named {
		c.send("", "[DONE]")
	}
	return nil
}

// send writes one server-sent event.
func (c *call) send(name, format string, args ...any) {
	if name != "" {
		name = "event: " + name + "\n"
	}
	fmt.Fprintf(c.w, "%sdata: %s\n\n", name, fmt.Sprintf(format, args...))
	c.events++
	c.flush()
}

func (c *call) flush() {
	_ = http.NewResponseController(c.w).Flush() // a client that has left cancels the context
	if after, ok := c.cues.find("crash-after"); ok && after == strconv.Itoa(c.events) {
		crash()
	}
}

func (c *call) text() string { return js(words(0, c.made)) }
