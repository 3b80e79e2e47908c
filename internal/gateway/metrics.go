package gateway

import (
	"strconv"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"launcherd/internal/fleet"
)

// metrics are labelled by configured names and fixed words, never by a client's text. A help is also the entry in docs/metrics.md.
type metrics struct {
	requests, rejections, moves, broken, tokens *prometheus.CounterVec
	queueWait, firstToken, duration             *prometheus.HistogramVec

	poolRequests, poolMoves *prometheus.CounterVec
	droppedLines            prometheus.Counter

	stageRequests, stageTokens *prometheus.CounterVec
	stageFirstToken            *prometheus.HistogramVec
}

func newMetrics(registry prometheus.Registerer) *metrics {
	with := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append([]string{"model"}, labels...))
	}
	seconds := func(name, help string, labels ...string) *prometheus.HistogramVec {
		buckets := []float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600}
		return with.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, append([]string{"model"}, labels...))
	}
	return &metrics{
		requests:   counter("launcherd_requests_total", "Finished requests by the status sent; 499 if the client left first. The gateway's own routes are not counted.", "route", "code"),
		rejections: counter("launcherd_rejections_total", "Requests that got the gateway's own error and no worker's answer, by its `error.code`. Refused headers are not counted.", "reason"),
		moves:      counter("launcherd_moves_total", "Times that an unanswered request was sent to a worker again, also after a failure to connect."),
		broken:     counter("launcherd_broken_replies_total", "Replies that began and then ended in an error."),
		tokens:     counter("launcherd_tokens_total", "Tokens of a `prompt` or a `completion`, as `reported` by the engine or `estimated` from bytes and events.", "kind", "source"),
		queueWait:  seconds("launcherd_queue_wait_seconds", "Time that admitted requests waited at the gate."),
		firstToken: seconds("launcherd_time_to_first_token_seconds", "Time from a streamed request's arrival to its first token."),
		duration:   seconds("launcherd_request_duration_seconds", "Time from arrival to the end of the reply, for requests that a worker answered."),

		poolRequests: counter("launcherd_pool_requests_total", "Requests that the `short` or the `long` pool has admitted, of a model that has two.", "pool"),
		poolMoves:    counter("launcherd_pool_moves_total", "Requests that a short worker refused, and that went on to the long pool."),

		droppedLines: with.NewCounter(prometheus.CounterOpts{Name: "launcherd_access_log_dropped_lines_total", Help: "Lines that the access log lacks, because its disk was too slow or refused them."}),

		stageRequests:   counter("launcherd_stage_requests_total", "Finished requests for a stage, by the status sent.", "stage", "code"),
		stageTokens:     counter("launcherd_stage_tokens_total", "Tokens of a stage's requests, reported or estimated.", "stage", "kind"),
		stageFirstToken: seconds("launcherd_stage_time_to_first_token_seconds", "Time from arrival to the first token, for a stage's streamed requests.", "stage"),
	}
}

// modelMetrics are one model's series, looked up ahead of its requests.
type modelMetrics struct {
	moves, broken                   prometheus.Counter
	queueWait, firstToken, duration prometheus.Observer
	prompt, completion              tokenCounters
}

type tokenCounters struct{ reported, estimated prometheus.Counter }

func (m *metrics) of(model string) modelMetrics {
	tokens := func(kind string) tokenCounters {
		return tokenCounters{m.tokens.WithLabelValues(model, kind, "reported"), m.tokens.WithLabelValues(model, kind, "estimated")}
	}
	return modelMetrics{
		moves:      m.moves.WithLabelValues(model),
		broken:     m.broken.WithLabelValues(model),
		queueWait:  m.queueWait.WithLabelValues(model),
		firstToken: m.firstToken.WithLabelValues(model),
		duration:   m.duration.WithLabelValues(model),
		prompt:     tokens("prompt"),
		completion: tokens("completion"),
	}
}

func (m *modelMetrics) count(prompt, completion count) {
	m.prompt.add(prompt)
	m.completion.add(completion)
}

func (t tokenCounters) add(c count) {
	if c.reported {
		t.reported.Add(float64(c.tokens))
	} else {
		t.estimated.Add(float64(c.tokens))
	}
}

// poolMetrics are the series of a model that has two pools.
type poolMetrics struct{ short, long, lengthened prometheus.Counter }

func (m *metrics) ofPools(model string) poolMetrics {
	return poolMetrics{
		short:      m.poolRequests.WithLabelValues(model, string(fleet.Short)),
		long:       m.poolRequests.WithLabelValues(model, string(fleet.Long)),
		lengthened: m.poolMoves.WithLabelValues(model),
	}
}

// stageMetrics are one stage's series.
type stageMetrics struct {
	requests           *prometheus.CounterVec // by code
	prompt, completion prometheus.Counter
	firstToken         prometheus.Observer
}

func (m *metrics) ofStage(model, stage string) stageMetrics {
	return stageMetrics{
		requests:   m.stageRequests.MustCurryWith(prometheus.Labels{"model": model, "stage": stage}),
		prompt:     m.stageTokens.WithLabelValues(model, stage, "prompt"),
		completion: m.stageTokens.WithLabelValues(model, stage, "completion"),
		firstToken: m.stageFirstToken.WithLabelValues(model, stage),
	}
}

func (m *stageMetrics) count(status int, prompt, completion count) {
	m.prompt.Add(float64(prompt.tokens))
	m.completion.Add(float64(completion.tokens))
	m.requests.WithLabelValues(strconv.Itoa(status)).Inc()
}

// A keyCollector reports the counters that status shows, so that the two agree.
type keyCollector struct{ gateway *Gateway }

var (
	keyRequests = prometheus.NewDesc("launcherd_key_requests_total", "Finished requests that came with a key, whatever their status.", []string{"key"}, nil)
	keyTokens   = prometheus.NewDesc("launcherd_key_tokens_total", "Tokens of a key's requests, reported or estimated.", []string{"key", "kind"}, nil)
)

func (keyCollector) Describe(descs chan<- *prometheus.Desc) {
	descs <- keyRequests
	descs <- keyTokens
}

func (k keyCollector) Collect(out chan<- prometheus.Metric) {
	for _, u := range k.gateway.KeyUsage() {
		out <- prometheus.MustNewConstMetric(keyRequests, prometheus.CounterValue, float64(u.Requests), u.Name)
		out <- prometheus.MustNewConstMetric(keyTokens, prometheus.CounterValue, float64(u.PromptTokens), u.Name, "prompt")
		out <- prometheus.MustNewConstMetric(keyTokens, prometheus.CounterValue, float64(u.CompletionTokens), u.Name, "completion")
	}
}

// A gateCollector reads each gate when it is scraped, so its gauges cannot drift.
type gateCollector struct {
	catalog *atomic.Pointer[catalog]
	total   func(model string, own fleet.Usage) fleet.Usage
}

var (
	windowGauge     = gauge("launcherd_window_requests", "Requests that may be in flight at once.")
	inFlightGauge   = gauge("launcherd_in_flight_requests", "Requests that are with a worker.")
	queuedGauge     = gauge("launcherd_queue_requests", "Requests waiting at the gate.")
	queueBytesGauge = gauge("launcherd_queue_bytes", "Size of the bodies waiting at the gate.")
	freshGauge      = gauge("launcherd_signal_fresh", "1 while the window has recent engine metrics to go by.")
)

func gauge(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{"model"}, nil)
}

func (gateCollector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{windowGauge, inFlightGauge, queuedGauge, queueBytesGauge, freshGauge} {
		descs <- desc
	}
}

func (g gateCollector) Collect(out chan<- prometheus.Metric) {
	for _, m := range g.catalog.Load().models {
		usage, fresh := g.total(m.Spec.Name, m.usage()), 0.0
		if usage.Signal == fleet.SignalFresh {
			fresh = 1
		}
		report := func(desc *prometheus.Desc, value float64) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, m.Spec.Name)
		}
		report(windowGauge, float64(usage.Window))
		report(inFlightGauge, float64(usage.InFlight))
		report(queuedGauge, float64(usage.Queued))
		report(queueBytesGauge, float64(usage.QueuedBytes))
		report(freshGauge, fresh)
	}
}
