package server

import (
	"fmt"
	"net/http"
	"strings"
)

// metrics serves the captured page, at its full size, with live values in the
// series that the engine model has. The others stay as captured on an idle engine.
func (a *api) metrics(oldNames bool) http.HandlerFunc {
	page, _ := captured.ReadFile("captured/metrics.txt")
	label := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(a.names[0])
	edits := []string{
		`model_name="smol"`, `model_name="` + label + `"`,
		`block_size="128"`, `block_size="16"`,
		`num_gpu_blocks="182"`, fmt.Sprintf(`num_gpu_blocks="%d"`, a.profile.KVTokens/16),
		`kv_cache_size_tokens="23296"`, fmt.Sprintf(`kv_cache_size_tokens="%d"`, a.profile.KVTokens),
	}
	if oldNames {
		edits = append(edits, "vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc")
	}
	editor := strings.NewReplacer(edits...)

	type line struct{ key, series, text string }
	var lines []line
	for text := range strings.Lines(string(page)) {
		if a.profile.Draft > 0 || !strings.Contains(text, "vllm:spec_decode") {
			series, _, _ := strings.Cut(text, " ")
			lines = append(lines, line{seriesKey.Replace(series), editor.Replace(series), editor.Replace(text)})
		}
	}
	return func(w http.ResponseWriter, _ *http.Request) {
		live := a.liveSeries()
		out := make([]byte, 0, 2*len(page))
		for _, l := range lines {
			if value, ok := live[l.key]; ok {
				out = fmt.Appendf(out, "%s %s\n", l.series, value)
			} else {
				out = append(out, l.text...)
			}
		}
		w.Header().Set("Content-Type", "text/plain; version=1.0.0; charset=utf-8")
		w.Header().Set("Content-Length", fmt.Sprint(len(out)))
		_, _ = w.Write(out) // fails only if the client has left
	}
}

// seriesKey cuts a captured series down to its name and any telling label.
var seriesKey = strings.NewReplacer("vllm:", "", `engine="0"`, "", `model_name="smol"`, "", ",", "", `"`, "")

func (a *api) liveSeries() map[string]string {
	s := a.engine.stats()
	live := map[string]string{"kv_cache_usage_perc{}": fmt.Sprint(s.KVFilled), "inter_token_latency_seconds_sum{}": fmt.Sprint(s.GapSeconds)}
	for key, n := range map[string]int{
		"num_requests_running{}":                                 s.Running,
		"num_requests_waiting{}":                                 s.Waiting,
		"num_requests_waiting_by_reason{reason=capacity}":        s.Waiting,
		"num_preemptions_total{}":                                s.Preemptions,
		"prompt_tokens_total{}":                                  s.PromptTokens,
		"generation_tokens_total{}":                              s.GeneratedTokens,
		"inter_token_latency_seconds_count{}":                    s.Gaps,
		"prefix_cache_queries_total{}":                           s.PrefixQueries,
		"prefix_cache_hits_total{}":                              s.PrefixHits,
		"request_success_total{finished_reason=length}":          s.Finished,
		"spec_decode_num_drafts_total{}":                         s.Drafts,
		"spec_decode_num_draft_tokens_total{}":                   s.DraftTokens,
		"spec_decode_num_accepted_tokens_total{}":                s.AcceptedTokens,
		"admission_rejections_total{reason=max_num_queued_reqs}": int(a.rejected.Load()),
	} {
		live[key] = fmt.Sprintf("%d.0", n)
	}
	return live
}
