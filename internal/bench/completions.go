package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"
)

const completionPatience = 10 * time.Minute

// An endpoint is one way to reach a real engine.
type endpoint struct {
	client *http.Client
	model  string
}

type settings map[string]any

type completion struct {
	text   string
	tokens int
	first  time.Duration // until the first token
}

// complete streams one greedy completion. Its salt keeps the engine's cache from helping a repeat.
func (e endpoint) complete(ctx context.Context, prompt string, s settings) (c completion, err error) {
	ctx, cancel := context.WithTimeout(ctx, completionPatience)
	defer cancel()
	fields := settings{"model": e.model, "prompt": prompt, "temperature": 0, "cache_salt": rand.Text(), "stream": true, "stream_options": settings{"include_usage": true}}
	maps.Copy(fields, s)
	body, _ := json.Marshal(fields)                                                                                      // only strings and numbers
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/v1/completions", bytes.NewReader(body)) // the URL is fixed
	req.Header.Set("Content-Type", "application/json")
	req.Close = true // vLLM closes idle connections sooner than the next round comes
	start := time.Now()
	resp, err := e.client.Do(req)
	if err != nil {
		return c, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(resp.Body, 500))
		return c, fmt.Errorf("%s answered %s: %s", e.model, resp.Status, text)
	}
	lines := bufio.NewScanner(resp.Body)
	for lines.Scan() {
		data, isEvent := strings.CutPrefix(lines.Text(), "data: ")
		switch {
		case !isEvent:
		case data == "[DONE]" && c.tokens > 0:
			return c, nil
		case gjson.Get(data, "error").Exists():
			return c, fmt.Errorf("%s failed: %s", e.model, data)
		default:
			if c.first == 0 {
				c.first = time.Since(start)
			}
			c.text += gjson.Get(data, "choices.0.text").Str
			c.tokens = int(gjson.Get(data, "usage.completion_tokens").Int())
		}
	}
	return c, errors.Join(fmt.Errorf("a stream of %s ended early", e.model), lines.Err())
}

// batch sends all prompts at once, and returns their texts and the tokens generated in a second.
func (e endpoint) batch(ctx context.Context, prompts []string, s settings) (texts []string, perSecond float64, err error) {
	all, ctx := errgroup.WithContext(ctx)
	replies := make([]completion, len(prompts))
	start := time.Now()
	for i, prompt := range prompts {
		all.Go(func() (err error) { replies[i], err = e.complete(ctx, prompt, s); return err })
	}
	err = all.Wait()
	var tokens int
	for _, reply := range replies {
		texts, tokens = append(texts, reply.text), tokens+reply.tokens
	}
	return texts, float64(tokens) / time.Since(start).Seconds(), err
}
