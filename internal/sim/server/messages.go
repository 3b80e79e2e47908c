package server

import "fmt"

// messages is Anthropic's Messages API.
var messages = dialect{
	named: true,
	whole: func(c *call) string {
		return fmt.Sprintf(`{"id":%s,"type":"message","role":"assistant","content":[{"type":"text","text":%s}],"model":%s,"stop_reason":"max_tokens",%s}`,
			js(c.id), c.text(), js(c.served), c.messageUsage(c.made))
	},
	first: func(c *call) {
		c.typed("message_start", `,"message":{"id":%s,"type":"message","role":"assistant","content":[],"model":%s,"stop_reason":null,"stop_sequence":null,%s}`,
			js(c.id), js(c.served), c.messageUsage(0))
		c.typed("content_block_start", `,"content_block":{"type":"text","text":""},"index":0`)
	},
	delta: func(c *call, text string) {
		c.typed("content_block_delta", `,"delta":{"type":"text_delta","text":%s},"index":0`, js(text))
	},
	end: func(c *call) {
		c.typed("content_block_stop", `,"index":0`)
		c.typed("message_delta", `,"delta":{"stop_reason":"max_tokens","stop_sequence":null},%s`, c.messageUsage(c.made))
		c.typed("message_stop", "")
	},
}

func (c *call) typed(kind, fields string, args ...any) {
	c.send(kind, `{"type":"%s"%s}`, kind, fmt.Sprintf(fields, args...))
}

func (c *call) messageUsage(output int) string {
	return fmt.Sprintf(`"usage":{"input_tokens":%d,"output_tokens":%d}`, tokensIn(c.prompt), output)
}
