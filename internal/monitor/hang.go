package monitor

import (
	"context"
	"fmt"
	"time"

	"launcherd/internal/fleet"
	"launcherd/internal/proctree"
)

// A Hang is the verdict that a worker has had work and made no progress for its model's stall timeout.
type Hang struct {
	Attempt fleet.Attempt
	Address fleet.Address
	Why     string // for the operator
}

// OnHang has f called, on a goroutine of its own, for each hang in a model that is being fed.
func (m *Monitor) OnHang(f func(Hang)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.onHang = f
}

// A vigil gathers the signs of one engine's progress. It belongs to its model's Feed.
type vigil struct {
	silence silence
	looked  time.Time
	sample  *fleet.Sample // the latest; nil if it has never given one

	answer  chan answer // to the question that it is being asked; nil if there is none
	retract context.CancelFunc
}

// An answer is what came of asking an engine for an inference.
type answer struct {
	proved bool
	err    error
}

// examine looks at each engine once, with the samples of the round that has just ended.
func (m *Monitor) examine(engines []*engine, gate Gate, usage fleet.Usage, samples map[fleet.Attempt]fleet.Sample) {
	for _, e := range engines {
		m.mu.Lock()
		worker, limit, report := e.worker, e.stallTimeout, m.onHang
		m.mu.Unlock()
		if limit == 0 || report == nil { // a model that has left the configuration has only its drain to finish
			continue
		}
		if e.role == fleet.Frontend && worker.Phase == fleet.Draining { // it calls itself unhealthy
			continue
		}
		v, now := &e.vigil, time.Now()
		l := look{elapsed: now.Sub(v.looked), working: usage.Workers[e.attempt] > 0}
		sample, sampled := samples[e.attempt]
		streamed, counted, answered := gate.Progressed(e.attempt), sampled && v.count(sample), v.answered()
		if e.role != "" { // the gate does not know where a frontend sends a request
			l.working, streamed = e.owesAnswer(worker), false
		}
		l.progressed = streamed || counted || answered

		// A process that waits for a GPU spins, deadlocked or not. So time on the CPU
		// counts only where the model runs there, or where there are no metrics to go by.
		if v.silence.asked > 0 && (len(worker.Devices) == 0 || v.sample == nil) {
			l.cpu = m.cpuBelow(worker.PID)
		}

		var next verdict
		v.looked = now
		switch v.silence, next = v.silence.judge(l, limit); {
		case next == hung:
			go report(Hang{e.attempt, worker.Address, fmt.Sprintf(
				"it had work and made no progress for %s; if one step of this model is rightly so slow, raise `stall_timeout`",
				v.silence.length.Round(time.Second))})
			v.silence = silence{}
			v.stopAsking()
		case next == ask && v.answer == nil:
			v.ask(e)
		case l.progressed:
			v.stopAsking()
		}
	}
}

// cpuBelow leaves out the engine's first process, which is its HTTP server and is kept busy by our own scrapes.
func cpuBelow(pid int) time.Duration {
	if pid == 0 {
		return 0
	}
	return proctree.Below(pid).Work().CPU
}

// count takes a sample, and reports whether it shows progress. vLLM counts a prompt's tokens
// only once it has read them all, but its cache grows with each chunk. Its queue grows without any work.
func (v *vigil) count(s fleet.Sample) bool {
	last := v.sample
	v.sample = &s
	return last != nil && (s.GenerationTokens != last.GenerationTokens || s.PromptTokens != last.PromptTokens || s.KVUsage != last.KVUsage ||
		s.ReplyBytes != last.ReplyBytes)
}

func (v *vigil) ask(e *engine) {
	ctx, cancel := context.WithCancel(e.ctx)
	answered := make(chan answer, 1)
	v.answer, v.retract = answered, cancel
	go func() {
		proved, err := e.client.Prove(ctx, fleet.Whole(e.attempt.Worker.Model))
		answered <- answer{proved, err}
	}()
}

// answered reports whether the engine has just cleared itself. One of a kind that
// we cannot ask is believed, unless its own gauges show requests that get nowhere.
func (v *vigil) answered() bool {
	select {
	case a := <-v.answer:
		v.stopAsking()
		return a.proved || a.err == nil && (v.sample == nil || v.sample.Running+v.sample.Waiting == 0)
	default:
		return false
	}
}

func (v *vigil) stopAsking() {
	if v.answer != nil {
		v.retract()
		v.answer = nil
	}
}
