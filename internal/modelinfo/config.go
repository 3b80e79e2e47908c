package modelinfo

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// A config is a config.json, with the language model's settings raised to the top.
// Every architecture has keys and types of its own, so a value that is not of the
// expected type counts as absent.
type config map[string]any

// Python writes these into JSON, as in the time_step_limit of Mamba layers.
var nonFinite = strings.NewReplacer("-Infinity", "null", "Infinity", "null", "NaN", "null")

func parseConfig(text []byte) (config, error) {
	var c config
	if err := json.Unmarshal([]byte(nonFinite.Replace(string(text))), &c); err != nil {
		return nil, fmt.Errorf("it is not a JSON object: %w", err)
	}
	if len(c) == 0 {
		return nil, errors.New("it is empty")
	}
	for _, key := range []string{"thinker_config", "text_config", "llm_config", "language_config"} {
		inner := c.section(key)
		maps.DeleteFunc(inner, func(_ string, value any) bool { return value == nil })
		maps.Copy(c, inner)
	}
	return c, nil
}

// has reports whether any of the keys has a value.
func (c config) has(keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return c[key] != nil })
}

// count returns the first positive number under any of the keys, or zero.
func (c config) count(keys ...string) int {
	for _, key := range keys {
		if n, ok := c[key].(float64); ok && n >= 1 && n <= math.MaxInt32 {
			return int(n)
		}
	}
	return 0
}

// word returns the first string under any of the keys.
func (c config) word(keys ...string) string {
	for _, key := range keys {
		if word, ok := c[key].(string); ok {
			return word
		}
	}
	return ""
}

// section returns the first object under any of the keys.
func (c config) section(keys ...string) config {
	for _, key := range keys {
		if section, ok := c[key].(map[string]any); ok {
			return section
		}
	}
	return nil
}
