package evidence

import (
	"encoding/csv"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"launcherd/internal/tune/sweep"
)

// A table is a CSV file. Each row begins with the number of its run.
type table struct {
	name, columns string
	rows          func(c sweep.Config, r sweep.Run, row func(cells ...any))
}

var tables = []table{
	{
		"summary.csv",
		"stage,value,repeat,clients,open_loop_rps,requests_per_s,output_tokens_per_s,ttft_p50_ms,ttft_p95_ms,ttft_p99_ms,tpot_p50_ms,tpot_p95_ms,mean_input_tokens,mean_output_tokens",
		func(_ sweep.Config, r sweep.Run, row func(...any)) {
			if f := r.Figures; r.Failure == "" {
				row(strings.TrimPrefix(r.Stage, "--"), r.Value, r.Repeat, r.Clients, r.Rate, f.RPS, f.OutputRate, f.TTFT50, f.TTFT95, f.TTFT99, f.TPOT50, f.TPOT95, f.Input, f.Output)
			}
		},
	},
	{
		"request-results.csv",
		"request,steady,sent_s,done_s,ttft_ms,tpot_ms,input_tokens,output_tokens,output_hash",
		func(_ sweep.Config, r sweep.Run, row func(...any)) {
			for _, q := range r.Results {
				row(q.Index, q.Steady, q.Sent, q.Done, q.TTFT(), q.TPOT(), q.Input, q.Output, "x"+q.Hash) // or 12e3 would be a number
			}
		},
	},
	{
		"traffic-samples.csv",
		"elapsed_s,issued_requests,completed_requests,outstanding_requests",
		func(_ sweep.Config, r sweep.Run, row func(...any)) {
			for _, s := range r.Samples {
				row(s.At, s.Issued, s.Completed, s.Issued-s.Completed)
			}
		},
	},
	{
		"system-metrics.csv",
		"elapsed_s,running_requests,waiting_requests,kv_usage_share,prompt_tokens_total,generation_tokens_total,preemptions_total",
		func(_ sweep.Config, r sweep.Run, row func(...any)) {
			for _, s := range r.Samples {
				if e := s.Engine; e != nil {
					row(s.At, e.Running, e.Waiting, e.KVUsage, e.PromptTokens, e.GenerationTokens, e.Preemptions)
				}
			}
		},
	},
	{
		"run-evidence.csv",
		"began_utc,took_s,flags,retained,failure,steady_from_s,steady_until_s,answered_requests,metric_samples,cache_state," +
			"cache_queried_tokens,cache_hit_tokens,generated_tokens,preemptions,draft_tokens,accepted_draft_tokens",
		func(c sweep.Config, r sweep.Run, row func(...any)) {
			rise, samples := r.Counted()
			row(r.Began.UTC().Format(time.RFC3339), r.Took, strings.Join(r.Flags, " "), r.Failure == "", r.Failure, r.From, r.Until, len(r.Results), samples, cacheState(c, r),
				rise.PrefixQueries, rise.PrefixHits, rise.GenerationTokens, rise.Preemptions, rise.DraftTokens, rise.AcceptedTokens)
		},
	},
}

func cacheState(c sweep.Config, r sweep.Run) string {
	switch _, samples := r.Counted(); {
	case samples < 2 || r.Failure != "":
		return "unverified"
	case c.SharedCache:
		return "shared"
	default:
		return "cold"
	}
}

func (t table) write(w io.Writer, c sweep.Config, runs []sweep.Run) error {
	out := csv.NewWriter(w)
	_ = out.Write(strings.Split("run,"+t.columns, ",")) // Error reports any failure
	for _, r := range runs {
		t.rows(c, r, func(cells ...any) {
			record := []string{strconv.Itoa(r.Number)}
			for _, c := range cells {
				record = append(record, cell(c))
			}
			_ = out.Write(record)
		})
	}
	out.Flush()
	return out.Error()
}

// cell keeps a spreadsheet from taking text for a formula.
func cell(v any) string {
	switch v := v.(type) {
	case sweep.Seconds:
		return cell(float64(v))
	case float64:
		return strconv.FormatFloat(math.Round(v*1e4)/1e4, 'f', -1, 64)
	case string:
		if strings.IndexAny(v, "=+-@\t\r") == 0 {
			return "'" + v
		}
	}
	return fmt.Sprint(v)
}
