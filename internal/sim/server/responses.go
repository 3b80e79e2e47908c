package server

import "fmt"

// responses is OpenAI's Responses API.
var responses = dialect{
	named: true,
	whole: (*call).response,
	admitted: func(c *call) {
		c.numbered("created", `"response":%s`, c.response())
		c.numbered("in_progress", `"response":%s`, c.response())
	},
	first: func(c *call) {
		c.numbered("output_item.added", `"item":%s,"output_index":0`, c.item("", "in_progress"))
		c.numbered("content_part.added", `%s,"part":{"annotations":[],"text":"","type":"output_text","logprobs":[]}`, c.place())
	},
	delta: func(c *call, text string) {
		c.numbered("output_text.delta", `%s,"delta":%s,"logprobs":[]`, c.place(), js(text))
	},
	end: func(c *call) {
		c.numbered("output_text.done", `%s,"text":%s,"logprobs":[]`, c.place(), c.text())
		c.numbered("content_part.done", `%s,"part":%s`, c.place(), c.part())
		c.numbered("output_item.done", `"item":%s,"output_index":0`, c.item(c.part(), "incomplete"))
		c.numbered("incomplete", `"response":%s`, c.response())
	},
}

func (c *call) numbered(kind, fields string, args ...any) {
	c.send("response."+kind, `{%s,"sequence_number":%d,"type":"response.%s"}`, fmt.Sprintf(fields, args...), c.events, kind)
}

func (c *call) itemID() string { return js("msg_" + c.id[len(c.route.id):]) }

func (c *call) place() string {
	return `"content_index":0,"item_id":` + c.itemID() + `,"output_index":0`
}

func (c *call) part() string {
	return `{"annotations":[],"text":` + c.text() + `,"type":"output_text","logprobs":null}`
}

func (c *call) item(content, status string) string {
	return fmt.Sprintf(`{"id":%s,"content":[%s],"role":"assistant","status":"%s","type":"message","phase":null}`, c.itemID(), content, status)
}

func (c *call) response() string {
	state := `"status":"in_progress","incomplete_details":null,"output":[],"usage":null`
	if n := tokensIn(c.prompt); c.made > 0 {
		state = fmt.Sprintf(`"status":"incomplete","incomplete_details":{"reason":"max_output_tokens"},"output":[%s],"usage":{"input_tokens":%d,`+
			`"input_tokens_details":{"cached_tokens":0,"cache_write_tokens":0,"input_tokens_per_turn":[],"cached_tokens_per_turn":[]},"output_tokens":%d,`+
			`"output_tokens_details":{"reasoning_tokens":0,"tool_output_tokens":0,"output_tokens_per_turn":[],"tool_output_tokens_per_turn":[]},`+
			`"total_tokens":%d}`, c.item(c.part(), "incomplete"), n, c.made, n+c.made)
	}
	return fmt.Sprintf(`{"id":%s,"created_at":%d,"model":%s,"object":"response","max_output_tokens":%d,%s,"instructions":null,"metadata":null,`+
		`"parallel_tool_calls":true,"temperature":0.0,"tool_choice":"none","tools":[],"top_p":1.0,"background":false,"max_tool_calls":null,`+
		`"previous_response_id":null,"prompt":null,"prompt_cache_options":null,"prompt_cache_key":null,"prompt_cache_retention":null,"reasoning":null,`+
		`"safety_identifier":null,"service_tier":"auto","text":null,"top_logprobs":null,"truncation":"disabled","user":null,"presence_penalty":0.0,`+
		`"frequency_penalty":0.0,"kv_transfer_params":null,"ec_transfer_params":null,"input_messages":null,"output_messages":null}`,
		js(c.id), c.created, js(c.served), c.limit, state)
}
