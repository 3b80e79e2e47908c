package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"

	"launcherd/internal/tune/wizard"
)

// A guide asks an operator for the wizard's inputs. Once the input has ended it asks no more.
type guide struct {
	lines  *bufio.Scanner
	out    io.Writer
	inputs *wizard.Inputs
	ended  bool
}

// interview fills in the inputs from an operator's answers.
func interview(ctx context.Context, in io.Reader, out io.Writer, inputs *wizard.Inputs) error {
	g, done := &guide{lines: bufio.NewScanner(in), out: out, inputs: inputs}, make(chan struct{})
	go func() { // since nothing interrupts a read of the terminal
		defer close(done)
		g.run()
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-done:
	}
	if fmt.Fprintln(out); g.ended {
		return usagef("the input ended before the last question")
	}
	return nil
}

func (g *guide) run() {
	fmt.Fprintln(g.out, "Enter alone skips a question, or takes its default.\n\nThe compute limit comes from a load test.")
	if g.ask(wizard.Throughput) {
		g.ask(wizard.Latency)
	}
	fmt.Fprintln(g.out, "\nThe memory limit comes from the KV cache, which the engine's metric vllm:cache_config_info describes.")
	if g.ask(wizard.Blocks) {
		for _, input := range []*wizard.Input{wizard.BlockSize, wizard.PromptMean, wizard.PromptStd, wizard.ReplyMean, wizard.ReplyStd, wizard.SharedPrefix} {
			g.ask(input)
		}
		g.confirm("the engine has prefix caching on", &g.inputs.PrefixCaching)
		g.ask(wizard.BatchedTokens)
		g.ask(wizard.ZScore)
	}
}

// ask reports whether a value was given.
func (g *guide) ask(input *wizard.Input) bool {
	for {
		answer := g.read(describeInput(input))
		if answer == "" {
			return false
		}
		value, err := input.Parse(answer)
		if err == nil {
			g.inputs.Numbers[input] = value
			return true
		}
		fmt.Fprintf(g.out, "  %v\n", err)
	}
}

func (g *guide) confirm(question string, yes *bool) {
	for {
		switch strings.ToLower(g.read(question + " (yes or no)")) {
		case "y", "yes":
			*yes = true
		case "n", "no":
			*yes = false
		case "":
		default:
			continue
		}
		return
	}
}

func (g *guide) read(question string) string {
	if g.ended {
		return ""
	}
	fmt.Fprintf(g.out, "  %s: ", question)
	g.ended = !g.lines.Scan()
	return strings.TrimSpace(g.lines.Text())
}
