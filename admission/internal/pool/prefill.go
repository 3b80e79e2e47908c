package pool

import (
	"math"
	"time"
)

// halfLife is how fast a prompt is taken to be read when no first token will tell.
// It suits the long prompts, which are the ones worth steering around.
const halfLife = 5 * time.Second

// A prefill estimates the prompt tokens that a worker has been sent and has yet to read.
type prefill struct {
	streamed   int // of requests that have had no first token
	unstreamed int // of the others, until they end
	recent     int // of the others, since the last round of scrapes

	fading float64 // what was left of unstreamed at fadeAt
	fadeAt time.Time
}

func (p *prefill) tokens(now time.Time) float64 { return float64(p.streamed) + p.faded(now) }

func (p *prefill) add(now time.Time, tokens int, streams bool) {
	if streams {
		p.streamed += tokens
		return
	}
	p.unstreamed += tokens
	p.recent += tokens
	p.fading, p.fadeAt = p.faded(now)+float64(tokens), now
}

func (p *prefill) remove(now time.Time, tokens int, streams bool) {
	if streams {
		p.streamed -= tokens
		return
	}
	p.unstreamed -= tokens
	p.fading, p.fadeAt = min(p.faded(now), float64(p.unstreamed)), now
}

func (p *prefill) faded(now time.Time) float64 {
	if p.fading < 1 {
		return 0
	}
	return p.fading * math.Exp2(-float64(now.Sub(p.fadeAt))/float64(halfLife))
}
