package vllm

import (
	"os"
	"path/filepath"
	"testing"

	"launcherd/internal/fleet"
)

// captured returns output of vLLM 0.33.0.
func captured(tb testing.TB, name string) string {
	tb.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name+".txt"))
	if err != nil {
		tb.Fatal(err)
	}
	return string(data)
}

func TestCapturedMetricsAreRead(t *testing.T) {
	got, ok := ParseMetrics([]byte(captured(t, "metrics-speculative")))
	want := fleet.Sample{KVTokens: 23296, BlockSize: 128, PrefixCaching: true, PrefixQueries: 64, PromptTokens: 64, GenerationTokens: 32, DraftTokens: 21, AcceptedTokens: 21}
	if !ok || got != want {
		t.Errorf("after speculation: got %+v, %v; want %+v", got, ok, want)
	}
	got, ok = ParseMetrics([]byte(captured(t, "metrics-overload")))
	if !ok || got.Running != 2 || got.Waiting != 6 || got.KVUsage == 0 {
		t.Errorf("overloaded: got %+v, %v; want 2 running, 6 waiting and a cache in use", got, ok)
	}
}

func TestG5MetricsOfAnyNameOrShapeReadAsLoaded(t *testing.T) {
	const (
		waiting  = "vllm:num_requests_waiting 9\n"
		capacity = `vllm:num_requests_waiting_by_reason{reason="capacity"} `
		deferred = `vllm:num_requests_waiting_by_reason{reason="deferred"} `
	)
	for name, c := range map[string]struct {
		page string
		want fleet.Sample
	}{
		"old spelling":   {waiting + "vllm:gpu_cache_usage_perc 0.5", fleet.Sample{Waiting: 9, KVUsage: 0.5}},
		"both spellings": {waiting + "vllm:gpu_cache_usage_perc 0.5\r\nvllm:kv_cache_usage_perc 0.5\r\n", fleet.Sample{Waiting: 9, KVUsage: 0.5}},
		"only the third series": {`
vllm:num_requests_waiting{engine="0"} 0
vllm:num_requests_waiting{engine="1"} 0
vllm:num_requests_waiting{engine="2"} 7
vllm:kv_cache_usage_perc{engine="0"} 0
vllm:kv_cache_usage_perc{engine="1"} 0
vllm:kv_cache_usage_perc{engine="2"} 0.9`, fleet.Sample{Waiting: 7, KVUsage: 0.9}},
		"ranks add up": {waiting + `
vllm:num_requests_running{engine="0"} 3
vllm:num_requests_running{engine="1"} 4
vllm:cache_config_info{engine="0",block_size="16",num_gpu_blocks="10"} 1
vllm:cache_config_info{engine="1",block_size="16",num_gpu_blocks="10",kv_cache_size_tokens="100"} 1`, fleet.Sample{Running: 7, Waiting: 9, KVTokens: 260, BlockSize: 16}},
		"deferred requests are not overload": {waiting + capacity + "2\n" + deferred + "7", fleet.Sample{Waiting: 2}},
		"reasons that explain nothing":       {waiting + capacity + "0\n" + deferred + "0", fleet.Sample{Waiting: 9}},
		"reasons that explain a part":        {waiting + capacity + "1\n" + deferred + "3", fleet.Sample{Waiting: 6}},
		"reasons under other names":          {waiting + `vllm:num_requests_waiting_by_reason{reason="full"} 9`, fleet.Sample{Waiting: 9}},
		"reasons alone":                      {capacity + "5", fleet.Sample{Waiting: 5}},
		"impossible values": {waiting + `
vllm:num_requests_waiting{engine="1"} NaN
vllm:num_requests_waiting{engine="2"} -9
vllm:kv_cache_usage_perc NaN
vllm:generation_tokens_total +Inf`, fleet.Sample{Waiting: 9}},
	} {
		if got, ok := ParseMetrics([]byte(c.page)); !ok || got != c.want {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, ok, c.want)
		}
	}
}

func TestG5PageWithoutTheQueueIsMissingRatherThanIdle(t *testing.T) {
	for _, page := range []string{
		"", "<html>", "process_open_fds 12\n", "vllm:num_requests_running 4\n",
		"vllm:num_requests_waiting NaN\n", `vllm:num_requests_waiting{engine="0`,
	} {
		if got, ok := ParseMetrics([]byte(page)); ok {
			t.Errorf("%q read as %+v", page, got)
		}
	}
}

func FuzzParseMetrics(f *testing.F) {
	f.Add("vllm:num_requests_waiting{a=\"b\"} 1e15\nvllm:num_requests_waiting_by_reason{reason=\"capacity\"} 2\nvllm:kv_cache_usage_perc 3\n")
	f.Fuzz(func(t *testing.T, page string) {
		s, _ := ParseMetrics([]byte(page))
		sound := s.Running >= 0 && s.Waiting >= 0 && s.KVTokens >= 0 && s.KVUsage >= 0 && s.KVUsage <= 1 && s.GenerationTokens >= 0
		if !sound {
			t.Errorf("impossible sample %+v", s)
		}
	})
}

func BenchmarkParseMetrics(b *testing.B) {
	page := []byte(captured(b, "metrics-overload"))
	b.SetBytes(int64(len(page)))
	b.ReportAllocs()
	for b.Loop() {
		ParseMetrics(page)
	}
}
