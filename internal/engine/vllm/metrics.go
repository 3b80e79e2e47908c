package vllm

import (
	"bytes"
	"math"
	"strconv"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"launcherd/internal/fleet"
)

const (
	metricRunning    = "vllm:num_requests_running"
	metricWaiting    = "vllm:num_requests_waiting"
	metricWaitingWhy = "vllm:num_requests_waiting_by_reason"
	metricKVUsage    = "vllm:kv_cache_usage_perc"
	metricOldKVUsage = "vllm:gpu_cache_usage_perc"
	metricCache      = "vllm:cache_config_info"
	metricPrompt     = "vllm:prompt_tokens_total"
	metricGenerated  = "vllm:generation_tokens_total"
	metricDrafted    = "vllm:spec_decode_num_draft_tokens_total"
	metricAccepted   = "vllm:spec_decode_num_accepted_tokens_total"
	metricQueried    = "vllm:prefix_cache_queries_total"
	metricCached     = "vllm:prefix_cache_hits_total"
	metricPreempted  = "vllm:num_preemptions_total"
)

// ParseMetrics reads an engine's /metrics page. It reports false if the page is
// malformed or tells nothing of the queue, so that it is never taken for an idle one.
func ParseMetrics(page []byte) (fleet.Sample, bool) {
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(sampledLines(page))
	if err != nil {
		return fleet.Sample{}, false
	}
	series := func(name string) metricSeries { return usableSeries(families[name]) }
	waiting, why := series(metricWaiting), series(metricWaitingWhy)
	if len(waiting)+len(why) == 0 {
		return fleet.Sample{}, false
	}

	// A request deferred for an adapter or a KV transfer is no sign of overload.
	// Whatever the reasons leave unexplained counts as waiting for capacity.
	capacity := why.where("reason", "capacity")
	queue := max(waiting.sum(), why.sum())
	if len(capacity) > 0 {
		queue -= why.sum() - capacity.sum()
	}
	return fleet.Sample{
		Running:          wholeCount(series(metricRunning).sum()),
		Waiting:          wholeCount(queue),
		KVUsage:          min(1, max(series(metricKVUsage).largest(), series(metricOldKVUsage).largest())),
		KVTokens:         series(metricCache).cacheTokens(),
		BlockSize:        series(metricCache).blockSize(),
		PrefixCaching:    len(series(metricCache).where("enable_prefix_caching", "True")) > 0,
		PromptTokens:     series(metricPrompt).sum(),
		GenerationTokens: series(metricGenerated).sum(),
		DraftTokens:      series(metricDrafted).sum(),
		AcceptedTokens:   series(metricAccepted).sum(),
		PrefixQueries:    series(metricQueried).sum(),
		PrefixHits:       series(metricCached).sum(),
		Preemptions:      series(metricPreempted).sum(),
	}, true
}

// sampledLines keeps the dozen lines that matter out of some six hundred. Their
// TYPE comments go too, so every series parses as untyped.
func sampledLines(page []byte) *bytes.Buffer {
	var kept bytes.Buffer
	for line := range bytes.Lines(page) {
		switch string(line[:max(0, bytes.IndexAny(line, "{ "))]) {
		case metricRunning, metricWaiting, metricWaitingWhy, metricKVUsage, metricOldKVUsage,
			metricCache, metricPrompt, metricGenerated, metricDrafted, metricAccepted, metricQueried, metricCached, metricPreempted:
			kept.Write(bytes.TrimSpace(line))
			kept.WriteByte('\n')
		}
	}
	return &kept
}

// metricSeries is the series of one metric, usually one for each data-parallel rank.
type metricSeries []*dto.Metric

// usableSeries leaves out the values that no count can have: negative, NaN or beyond 2^53.
func usableSeries(family *dto.MetricFamily) metricSeries {
	var usable metricSeries
	for _, m := range family.GetMetric() {
		if v := m.GetUntyped().GetValue(); v >= 0 && v <= 1<<53 {
			usable = append(usable, m)
		}
	}
	return usable
}

func (s metricSeries) where(label, value string) metricSeries {
	var chosen metricSeries
	for _, m := range s {
		if metricLabel(m, label) == value {
			chosen = append(chosen, m)
		}
	}
	return chosen
}

func (s metricSeries) sum() (total float64) {
	for _, m := range s {
		total += m.GetUntyped().GetValue()
	}
	return total
}

func (s metricSeries) largest() (most float64) {
	for _, m := range s {
		most = max(most, m.GetUntyped().GetValue())
	}
	return most
}

// cacheTokens adds up the ranks' caches. Older releases give only blocks, which
// overstate the cache of a hybrid model.
func (s metricSeries) cacheTokens() int64 {
	var total float64
	for _, m := range s {
		number := func(label string) float64 {
			n, _ := strconv.ParseUint(metricLabel(m, label), 10, 32) // "None" and absence read as zero
			return float64(n)
		}
		tokens := number("kv_cache_size_tokens")
		if tokens == 0 {
			tokens = number("num_gpu_blocks") * number("block_size")
		}
		total += tokens
	}
	return int64(wholeCount(total))
}

func (s metricSeries) blockSize() (tokens int) {
	for _, m := range s {
		n, _ := strconv.ParseUint(metricLabel(m, "block_size"), 10, 31)
		tokens = max(tokens, int(n))
	}
	return tokens
}

func metricLabel(m *dto.Metric, name string) string {
	for _, label := range m.GetLabel() {
		if label.GetName() == name {
			return label.GetValue()
		}
	}
	return ""
}

func wholeCount(v float64) int { return int(min(math.Ceil(v), math.MaxInt32)) }
