package server

import (
	"encoding/binary"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"launcherd/internal/sim"
)

// A token is four bytes of text, and its id is those bytes read as a number.
const tokenBytes = 4

func tokensIn(text string) int { return (len(text) + tokenBytes - 1) / tokenBytes }

// textOf gathers the text of a prompt in any of its forms: a string, token ids,
// messages or content parts.
func textOf(v gjson.Result) string {
	switch {
	case v.Type == gjson.Number:
		return string(binary.LittleEndian.AppendUint32(nil, uint32(v.Uint())))
	case v.IsArray():
		var text strings.Builder
		for _, item := range v.Array() {
			text.WriteString(textOf(item))
		}
		return text.String()
	case v.IsObject():
		return textOf(v.Get("content")) + v.Get("text").Str
	}
	return v.Str
}

// blockHashes hashes each prefix of whole blocks. Different salts share nothing.
func blockHashes(salt, text string) []uint64 {
	const size = sim.BlockTokens * tokenBytes
	var hashes []uint64
	h := fnv.New64a()
	h.Write([]byte(salt))
	for ; len(text) >= size; text = text[size:] {
		h.Write([]byte(text[:size]))
		hashes = append(hashes, h.Sum64())
	}
	return hashes
}

var vocabulary = strings.Fields("This is a simulated reply from enginesim, which runs no model and needs no GPU.")

// words returns the output tokens from one position up to another.
func words(from, to int) string {
	var text strings.Builder
	for i := from; i < to; i++ {
		if i > 0 {
			text.WriteByte(' ')
		}
		text.WriteString(vocabulary[i%len(vocabulary)])
	}
	return text.String()
}

func tokenize(c *call) *apiError {
	ids := []uint32{}
	for token := range slices.Chunk([]byte(c.prompt), tokenBytes) {
		ids = append(ids, binary.LittleEndian.Uint32(append(token, 0, 0, 0)))
	}
	return c.reply(`{"count":%d,"max_model_len":%d,"tokens":%s,"token_strs":null}`, len(ids), c.maxModelLen, js(ids))
}

func detokenize(c *call) *apiError {
	return c.reply(`{"prompt":%s}`, js(strings.ReplaceAll(c.prompt, "\x00", "")))
}

func countTokens(c *call) *apiError {
	return c.reply(`{"input_tokens":%d,"context_management":{"original_input_tokens":%[1]d}}`, tokensIn(c.prompt))
}
