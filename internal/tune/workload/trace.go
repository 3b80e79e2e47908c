package workload

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"launcherd/internal/batch/rows"
)

// lengthNames are the names of the two lengths in Mooncake's traces, in Azure's, in a sweep's evidence and in OpenAI's usage.
var lengthNames = [][]string{
	{"input_length", "output_length"},
	{"ContextTokens", "GeneratedTokens"},
	{"input_tokens", "output_tokens"},
	{"prompt_tokens", "completion_tokens"},

	// The same, as a person heads a sheet.
	{"input length", "output length"},
	{"context tokens", "generated tokens"},
	{"input tokens", "output tokens"},
	{"prompt tokens", "completion tokens"},
}

const wantedLengths = "input_length and output_length, or ContextTokens and GeneratedTokens"

// ReadTrace reads lengths from JSON Lines or a table. If timed, requests arrive
// in the pattern of its timestamps, where it has them.
func ReadTrace(path string, seed uint64, timed bool) (Workload, error) {
	var times []float64
	w, err := read(Spec{Kind: Trace, File: path, Seed: seed}, traceRows(path), func(row rows.Row) (Request, error) {
		fields := rows.Members(row.JSON)
		stamp := fields.Find("timestamp")
		if stamp.Str != "" && !strings.ContainsAny(stamp.Str, "0123456789") {
			return Request{}, fmt.Errorf("the timestamp is %.40q, so this row is no request; remove it", stamp.Str)
		}
		if timed && stamp.Exists() {
			at, err := instant(stamp)
			if err != nil {
				return Request{}, err
			}
			if len(times) > 0 && at < times[len(times)-1] {
				return Request{}, errors.New("this row is earlier than the one before it; sort the trace by its timestamp")
			}
			times = append(times, at)
		}
		return traced(fields)
	})
	if err == nil && len(times) > 0 && len(times) < w.Rows {
		err = fmt.Errorf("%s: only %d of its %d rows have a timestamp; give one to all or to none", path, len(times), w.Rows)
	}
	w.gaps = gapsOf(times)
	return w, err
}

// traceRows reads a table by the first pair of names that it has a header for.
func traceRows(path string) iter.Seq2[rows.Row, error] {
	return func(yield func(rows.Row, error) bool) {
	names:
		for _, names := range lengthNames {
			for row, err := range rows.Read([]string{path}, names) {
				if errors.Is(err, rows.ErrNoHeader) {
					continue names
				} else if !yield(row, err) {
					break
				}
			}
			return
		}
		yield(rows.Row{}, fmt.Errorf("%s has no header with the columns %s", path, wantedLengths))
	}
}

func traced(fields rows.Object) (Request, error) {
	i := slices.IndexFunc(lengthNames, func(names []string) bool { return fields.Find(names[0]).Exists() })
	if i < 0 {
		return Request{}, fmt.Errorf("a trace needs %s, and this row has %.200s; a file of requests goes after --requests", wantedLengths, listed(fields))
	}
	input, inputErr := tokens(fields, lengthNames[i][0])
	output, outputErr := tokens(fields, lengthNames[i][1])
	r := Request{Path: completions, Input: input, Output: output}
	var idsErr error
	if ids := strings.TrimSpace(fields.Find("hash_ids").String()); ids != "" && json.Unmarshal([]byte(ids), &r.blocks) != nil { // a table's cell is text
		idsErr = fmt.Errorf("hash_ids is %.40q; write a list of whole numbers, as in [0, 1, 2]", ids)
	}
	return r, cmp.Or(inputErr, outputErr, idsErr)
}

// wholeNumber leaves out 1.000, which is a thousand in many countries.
var wholeNumber = regexp.MustCompile(`^\+?(\d+([.,]00?)?|\d([.,]\d+)?[eE]\+?\d+)$`)

// tokens takes zero for one, since an engine needs a prompt and makes a reply.
func tokens(fields rows.Object, name string) (int, error) {
	text := strings.TrimSpace(fields.Find(name).String())
	if n, _ := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64); wholeNumber.MatchString(text) && n == math.Trunc(n) && n <= MaxTokens {
		return max(1, int(n)), nil
	}
	return 0, fmt.Errorf("%s is %.40q; write a whole number of tokens up to %d, with no separators", name, text, MaxTokens)
}

// decimalComma leaves out 1,250, for the same reason.
var decimalComma = regexp.MustCompile(`^(\d+,(\d\d?|\d{4,})|(0|\d{4,}),\d{3})$`)

// timeLayouts leave out 01/02/2024, whose day could be either number.
var timeLayouts = []string{
	time.RFC3339, "2006-01-02T15:04:05", "2006-01-02 15:04:05Z07:00", time.DateTime, "2006/01/02 15:04:05", "2.1.2006 15:04:05", "2 Jan 2006 15:04:05",
}

// instant reads a time in any one unit, since only the pattern of arrivals is used.
func instant(stamp gjson.Result) (float64, error) {
	text := strings.TrimSpace(stamp.String())
	number := text
	if decimalComma.MatchString(text) {
		number = strings.Replace(text, ",", ".", 1)
	}
	if at, err := strconv.ParseFloat(number, 64); err == nil && math.Abs(at) < math.MaxInt64 {
		return at, nil
	}
	for _, layout := range timeLayouts {
		if at, err := time.Parse(layout, text); err == nil {
			return float64(at.UnixMicro()), nil
		}
	}
	return 0, fmt.Errorf("the timestamp is %.40q; write a number with no commas, or a time as in 2024-02-01 18:15:46.68", text)
}

// gapsOf scales the gaps between times to a mean of one. Times that are all the same show no pattern.
func gapsOf(times []float64) []float64 {
	if len(times) == 0 || times[0] == times[len(times)-1] {
		return nil
	}
	mean := (times[len(times)-1] - times[0]) / float64(len(times)-1)
	gaps := []float64{1}
	for i, at := range times[1:] {
		gaps = append(gaps, (at-times[i])/mean)
	}
	return gaps
}
