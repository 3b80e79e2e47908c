package server

import "fmt"

const (
	fingerprint = `"system_fingerprint":"vllm-` + version + `-enginesim"`
	noDetails   = `"prompt_tokens_details":null,"completion_tokens_details":null`
	noTransfer  = `"kv_transfer_params":null,"ec_transfer_params":null,"metrics":null`
)

var chat = dialect{
	whole: func(c *call) string {
		return fmt.Sprintf(`{%s,"choices":[{"index":0,"message":{"role":"assistant","content":%s,"refusal":null,"annotations":null,`+
			`"audio":null,"function_call":null,"reasoning":null},"logprobs":null,"finish_reason":"length","stop_reason":null,"token_ids":null,`+
			`"routed_experts":null,"weight_versions":null}],"service_tier":null,%s,"usage":{%s,%s},"prompt_logprobs":null,"prompt_token_ids":null,`+
			`"prompt_text":null,%s}`, c.head("chat.completion"), c.text(), fingerprint, c.usage(), noDetails, noTransfer)
	},
	first: func(c *call) {
		c.send("", `{%s,"choices":[{"index":0,"delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null}],`+
			`"prompt_token_ids":null,"prompt_text":null}`, c.head("chat.completion.chunk"))
	},
	delta: func(c *call, text string) {
		finish := c.finishReason()
		if c.made == c.limit {
			finish += `,"stop_reason":null,"weight_versions":null`
		}
		c.chunk("chat.completion.chunk", `"delta":{"content":%s},"logprobs":null,%s,"token_ids":null`, js(text), finish)
	},
	end: usageEvent("chat.completion.chunk"),
}

var completions = dialect{
	whole: func(c *call) string {
		return fmt.Sprintf(`{%s,"choices":[{"index":0,"text":%s,"logprobs":null,"finish_reason":"length","stop_reason":null,"token_ids":null,`+
			`"prompt_logprobs":null,"prompt_token_ids":null,"routed_experts":null,"weight_versions":null}],"service_tier":null,%s,"usage":{%s,%s},%s}`,
			c.head("text_completion"), c.text(), fingerprint, c.usage(), noDetails, noTransfer)
	},
	delta: func(c *call, text string) {
		c.chunk("text_completion", `"text":%s,"logprobs":null,%s,"stop_reason":null,"prompt_token_ids":null,"token_ids":null,"weight_versions":null`,
			js(text), c.finishReason())
	},
	end: usageEvent("text_completion"),
}

var (
	transcriptions = speech("transcription.chunk", `{"text":%s,"usage":{"type":"duration","seconds":1}}`)
	translations   = speech("translation.chunk", `{"text":%s}`)
)

func speech(object, whole string) dialect {
	return dialect{
		whole: func(c *call) string { return fmt.Sprintf(whole, c.text()) },
		delta: func(c *call, text string) {
			c.send("", `{%s,"choices":[{"delta":{"content":%s},%s}]}`, c.head(object), js(text), c.finishReason())
		},
	}
}

func (c *call) head(object string) string {
	return fmt.Sprintf(`"id":%s,"object":"%s","created":%d,"model":%s`, js(c.id), object, c.created, js(c.served))
}

func (c *call) usage() string {
	n := tokensIn(c.prompt)
	return fmt.Sprintf(`"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d`, n, n+c.made, c.made)
}

func (c *call) finishReason() string {
	if c.made < c.limit {
		return `"finish_reason":null`
	}
	return `"finish_reason":"length"`
}

func (c *call) wantsUsage() bool { return c.body.Get("stream_options.include_usage").Bool() }

// chunk sends one choice. A stream's last object carries the fingerprint.
func (c *call) chunk(object, choice string, args ...any) {
	tail := ""
	if c.made == c.limit && !c.wantsUsage() {
		tail = "," + fingerprint
	}
	c.send("", `{%s,"choices":[{"index":0,%s}],"kv_transfer_params":null%s}`, c.head(object), fmt.Sprintf(choice, args...), tail)
}

func usageEvent(object string) func(*call) {
	return func(c *call) {
		if c.wantsUsage() {
			c.send("", `{%s,"choices":[],"usage":{%s},%s}`, c.head(object), c.usage(), fingerprint)
		}
	}
}
