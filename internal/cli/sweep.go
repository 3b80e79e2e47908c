package cli

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/shell"
	"launcherd/internal/tune/sweep"
)

const sweepHelp = `Measure a model at several engine settings, and choose the most modest that is within 4% of the best.

One worker is taken out of service and restarted for each setting. However the command ends,
that worker goes back to the model's own settings. The same command resumes it.`

// maxValues bounds a list of values to try.
const maxValues = 64

// sweepFlags say what a sweep varies, and to what end.
type sweepFlags struct {
	curve, sequences, tokens string
	vary                     []string
	ttft, tpot               time.Duration
	rate                     float64
}

func (a *app) sweepCommand() *cobra.Command {
	var (
		s sweepFlags
		m measureFlags
	)
	cmd := &cobra.Command{
		Use:   "sweep [MODEL]",
		Short: "Measure a model at several engine settings, and choose the best",
		Long:  sweepHelp,
		Example: "  launcherctl tune sweep gemma --isl-mean 900 --osl-mean 300 --tpot 50ms\n" +
			"  launcherctl tune sweep gemma --requests sample.jsonl --vary kv-cache-dtype=auto,fp8 --apply",
		Args: atMostOne,
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := s.config()
			if err != nil {
				return err
			}
			return a.measure(cmd, firstOf(args), c, m)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.BoolVar(&m.apply, "apply", false, "store the choice as the model's tuned flags, and restart its workers with them")
	f.StringVar(&s.curve, "curve", "4,8,16,32,48,64,96,128,160,192,256,384,512", "the `numbers` of clients at which to look for the knee, or none")
	f.StringVar(&s.sequences, "max-num-seqs", "", "the `numbers` to try (default five around the knee)")
	f.StringVar(&s.tokens, "max-num-batched-tokens", "4096,8192,16384", "the `numbers` to try, or none")
	f.StringArrayVar(&s.vary, "vary", nil, "another vLLM `flag=value,value` to try, with the preferred value first; a switch takes on and off")
	f.DurationVar(&s.ttft, "ttft", 0, "a goal for the p95 time to the first token")
	f.DurationVar(&s.tpot, "tpot", 0, "a goal for the p95 time per output token")
	f.Float64Var(&s.rate, "rate", 0, "check the choice against the goal at so many `requests` a second, arriving at one worker")
	f.IntVar(&m.clients, "clients", 0, "the `number` of clients in the matched runs (default the most sequences tried)")
	m.register(cmd)
	return cmd
}

func (s sweepFlags) config() (c sweep.Config, err error) {
	c.Goal, c.Rate = sweep.Goal{TTFT: s.ttft.Seconds() * 1000, TPOT: s.tpot.Seconds() * 1000}, s.rate
	switch {
	case s.ttft < 0 || s.tpot < 0:
		return c, usagef("--ttft and --tpot cannot be negative")
	case s.rate != 0 && (s.rate < 0.001 || s.rate > 100_000) || math.IsNaN(s.rate):
		return c, usagef("--rate is %g; give from 0.001 to 100000 requests a second", s.rate)
	case s.rate > 0 && c.Goal == sweep.Goal{}:
		return c, usagef("--rate checks the choice against a goal: give --ttft or --tpot too")
	}
	if c.Curve, err = counts("--curve", s.curve, sweep.MaxClients); err != nil {
		return c, err
	}
	sequences, err := counts(sweep.Sequences, s.sequences, sweep.MaxClients)
	if err != nil {
		return c, err
	}
	if sequences == nil && (c.Curve == nil || s.sequences != "") {
		return c, usagef("a sweep needs numbers of sequences: name them with %s, or leave that out and keep a --curve", sweep.Sequences)
	}
	tokens, err := counts(sweep.Tokens, s.tokens, 1<<24)
	if err != nil {
		return c, err
	}
	if c.Axes = []sweep.Axis{axisOf(sweep.Sequences, sequences)}; tokens != nil {
		c.Axes = append(c.Axes, axisOf(sweep.Tokens, tokens))
	}
	for _, text := range s.vary {
		axis, err := varied(text)
		if err != nil {
			return c, usagef("--vary %s: %w", shell.Word(text), err)
		}
		if slices.ContainsFunc(c.Axes, func(a sweep.Axis) bool { return a.Flag == axis.Flag }) {
			return c, usagef("%s is varied twice: name all its values in one place", axis.Flag)
		}
		c.Axes = append(c.Axes, axis)
	}
	return c, nil
}

// counts reads a list of whole numbers, and sorts it.
func counts(flag, text string, most int) (numbers []int, _ error) {
	if text == "" || strings.EqualFold(text, "none") {
		return nil, nil
	}
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		n, err := strconv.Atoi(word)
		if err != nil || n < 1 || n > most || word[0] == '0' {
			return nil, usagef("%s has %q; give whole numbers from 1 to %d, with commas only between them, as in 64,128", flag, word, most)
		}
		numbers = append(numbers, n)
	}
	if len(numbers) > maxValues {
		return nil, usagef("%s has %d values, and the limit is %d", flag, len(numbers), maxValues)
	}
	slices.Sort(numbers)
	return slices.Compact(numbers), nil
}

func axisOf(flag string, numbers []int) sweep.Axis {
	axis := sweep.Axis{Flag: flag}
	for _, n := range numbers {
		axis.Values = append(axis.Values, strconv.Itoa(n))
	}
	return axis
}

func varied(text string) (sweep.Axis, error) {
	name, values, _ := strings.Cut(text, "=")
	axis := sweep.Axis{Flag: "--" + strings.ReplaceAll(strings.TrimLeft(name, "-"), "_", "-"), Values: splitValues(values)}
	if n := len(axis.Values); n < 2 || n > maxValues || slices.Contains(axis.Values, "") {
		return axis, fmt.Errorf("give a flag and from 2 to %d values, as in kv-cache-dtype=auto,fp8", maxValues)
	}
	for i, value := range axis.Values {
		if slices.Contains(axis.Values[:i], value) {
			return axis, fmt.Errorf("%s is there twice", value)
		}
		if err := vllm.CheckOverlay(axis.Words(value)); err != nil {
			return axis, err
		}
	}
	return axis, nil
}

// splitValues cuts at the commas that are outside JSON's brackets.
func splitValues(text string) (values []string) {
	start, depth := 0, 0
	for i, c := range text {
		switch {
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		case c == ',' && depth == 0:
			values, start = append(values, strings.TrimSpace(text[start:i])), i+1
		}
	}
	return append(values, strings.TrimSpace(text[start:]))
}
