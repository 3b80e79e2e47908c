package server

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// vector gives each text a unit vector of its own.
func vector(text string) (v [sha256.Size]float32) {
	sum := sha256.Sum256([]byte(text))
	for i, b := range sum {
		v[i] = float32((float64(b&1)*2 - 1) / math.Sqrt(sha256.Size))
	}
	return v
}

// rating gives each text a number of its own, from 0 to 1.
func rating(text string) float64 { return float64(sha256.Sum256([]byte(text))[0]) / 255 }

func embedding(c *call, text string) string {
	var value any = vector(text)
	if c.body.Get("encoding_format").Str == "base64" {
		value, _ = binary.Append(nil, binary.LittleEndian, value) // JSON writes bytes in base64
	}
	return `"object":"embedding","embedding":` + js(value)
}

func hiddenState(_ *call, text string) string {
	return `"object":"pooling","data":` + js(vector(text))
}

func classification(_ *call, text string) string {
	p := rating(text)
	return fmt.Sprintf(`"label":"LABEL_%.0f","probs":[%g,%g],"num_classes":2`, p, 1-p, p)
}

func score(_ *call, text string) string {
	return fmt.Sprintf(`"object":"score","score":%g`, rating(text))
}

// pooled makes a route that answers with one item for each input.
func pooled(item func(c *call, text string) string) func(*call) *apiError {
	return func(c *call) *apiError {
		inputs, e := c.pool()
		if e != nil {
			return e
		}
		var items []string
		for i, text := range inputs {
			items = append(items, fmt.Sprintf(`{"index":%d,%s}`, i, item(c, text)))
		}
		return c.reply(`{%s,"data":[%s],"usage":{%s,%s}}`, c.head("list"), strings.Join(items, ","), c.usage(), noDetails)
	}
}

func rerank(c *call) *apiError {
	documents, e := c.pool()
	if e != nil {
		return e
	}
	order := make([]int, len(documents))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(rating(documents[j]), rating(documents[i])) })
	if top := int(c.body.Get("top_n").Int()); top > 0 {
		order = order[:min(top, len(order))]
	}
	var results []string
	for _, i := range order {
		results = append(results, fmt.Sprintf(`{"index":%d,"document":{"text":%s,"multi_modal":null},"relevance_score":%g}`,
			i, js(documents[i]), rating(documents[i])))
	}
	return c.reply(`{"id":%s,"model":%s,"usage":{"prompt_tokens":%d,"total_tokens":%[3]d},"results":[%s]}`,
		js(c.id), js(c.served), tokensIn(c.prompt), strings.Join(results, ","))
}

// pool puts all of a request's inputs through the engine as one prompt, and
// returns them.
func (c *call) pool() ([]string, *apiError) {
	input := c.body.Get(c.route.input[0])
	items := input.Array()
	if input.IsArray() && input.Get("0").Type == gjson.Number { // token ids, so one input
		items = []gjson.Result{input}
	}
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = textOf(item)
		if e := c.checkLength(tokensIn(texts[i]), 0); e != nil {
			return nil, e
		}
	}
	c.limit = 1 // the engine signals the end of a prompt with a token
	e := c.run(func() {}, func(int) {})
	c.made = 0
	return texts, e
}
