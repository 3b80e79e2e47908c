package dynamo

import (
	"bytes"
	"math"
	"strconv"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

const (
	metricOpen       = "dynamo_component_inflight_requests"
	metricReplyBytes = "dynamo_component_response_bytes_total"
)

// ParseMetrics reads a worker's /metrics page, which has vLLM's series beside Dynamo's own.
func ParseMetrics(page []byte) (fleet.Sample, bool) {
	s, ok := vllm.ParseMetrics(page)
	own := readOwn(page)
	s.Open, s.ReplyBytes = own.open, own.replyBytes
	return s, ok
}

// own is what Dynamo says of the endpoint that takes a worker's inferences.
type own struct {
	instance   string // empty until there is that endpoint
	open       int
	replyBytes float64
}

func readOwn(page []byte) (o own) {
	var kept bytes.Buffer
	for line := range bytes.Lines(page) {
		name, _, _ := bytes.Cut(line, []byte("{"))
		if (string(name) == metricOpen || string(name) == metricReplyBytes) && bytes.Contains(line, []byte(`dynamo_endpoint="`+endpoint+`"`)) {
			kept.Write(bytes.TrimSpace(line))
			kept.WriteByte('\n')
		}
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, _ := parser.TextToMetricFamilies(&kept) // what cannot be read is as good as absent
	for _, m := range families[metricReplyBytes].GetMetric() {
		if v := m.GetUntyped().GetValue(); v > 0 {
			o.replyBytes = v
		}
	}
	for _, m := range families[metricOpen].GetMetric() {
		if v := m.GetUntyped().GetValue(); v > 0 {
			o.open = int(min(v, math.MaxInt32))
		}
		for _, label := range m.GetLabel() {
			// It is hexadecimal here, and decimal everywhere else.
			if id, err := strconv.ParseUint(label.GetValue(), 16, 64); err == nil && label.GetName() == "worker_id" {
				o.instance = strconv.FormatUint(id, 10)
			}
		}
	}
	return o
}
