// Bylength is a routing plugin that sets some replicas aside for long prompts, so
// that reading one never holds up the replies to short ones.
//
//	command = ["bylength", "-tokens", "8000", "-replicas", "2,3"]
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"slices"
	"strconv"
	"strings"

	"launcherd/plugins"
)

// cacheWorth is how many more sequences a worker may have, and still be chosen for holding a whole prompt.
const cacheWorth = 4

type policy struct {
	tokens   int   // from which a prompt is long
	replicas []int // that take the long ones
}

func main() {
	p := policy{replicas: []int{0}}
	flag.IntVar(&p.tokens, "tokens", 4096, "a prompt of this many tokens or more is long")
	flag.Func("replicas", "the `numbers` of the replicas that take long prompts (default 0)", p.setReplicas)
	flag.Parse()
	plugins.Serve(plugins.Plugin{Route: p.route})
}

func (p *policy) setReplicas(list string) error {
	p.replicas = nil
	for word := range strings.SplitSeq(list, ",") {
		n, err := strconv.Atoi(strings.TrimSpace(word))
		if err != nil || n < 0 {
			return errors.New("write the numbers of replicas, such as 2,3")
		}
		p.replicas = append(p.replicas, n)
	}
	return nil
}

func (p *policy) route(_ context.Context, r plugins.Request, workers []plugins.Worker) plugins.Decision {
	long := r.Tokens >= p.tokens
	pool := slices.DeleteFunc(slices.Clone(workers), func(w plugins.Worker) bool {
		return slices.Contains(p.replicas, w.Replica) != long
	})
	if len(pool) == 0 { // the wrong kind of worker is better than none
		return plugins.Defer()
	}
	return plugins.Pick(slices.MinFunc(pool, func(a, b plugins.Worker) int { return cmp.Compare(cost(a), cost(b)) }))
}

func cost(w plugins.Worker) float64 { return float64(w.InFlight) - cacheWorth*w.Cached }
