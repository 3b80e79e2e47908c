package sweep

// The names of the two profiles. After a sweep, A is the model's own settings and B the chosen ones.
const (
	A = "A"
	B = "B"
)

// A Comparison is two profiles, run in turns on the same requests.
type Comparison struct {
	Profiles [2]Profile `json:"profiles"`

	// The medians over the pairs of B's figure over A's, less one.
	Throughput float64 `json:"paired_throughput_change_share"`
	TTFT       float64 `json:"paired_ttft_p95_change_share"`
	TPOT       float64 `json:"paired_tpot_p95_change_share"`

	WithinNoise bool      `json:"within_noise"` // the throughputs of the profiles' runs overlap
	Identical   Agreement `json:"identical_outputs"`
}

// A Profile is one side of a Comparison.
type Profile struct {
	Flags []string `json:"flags"`
	Point
	Identical Agreement `json:"identical_outputs_with_itself"` // from each run to the next
}

// An Agreement counts the requests that were answered in both of two runs, and those with the same output.
type Agreement struct {
	Same int `json:"same"`
	Of   int `json:"of"`
}

func (a *Agreement) add(x, y Run) {
	hashes := map[int]string{}
	for _, r := range x.Results {
		hashes[r.Index] = r.Hash
	}
	for _, r := range y.Results {
		if hash, ok := hashes[r.Index]; ok {
			if a.Of++; hash == r.Hash {
				a.Same++
			}
		}
	}
}

// compare takes as many runs of each profile.
func compare(a, b []Run) *Comparison {
	c := new(Comparison)
	for side, runs := range [][]Run{a, b} {
		p := Profile{Flags: runs[0].Flags, Point: pointOf(runs[0].Value, runs)}
		for i := 1; i < len(runs); i++ {
			p.Identical.add(runs[i-1], runs[i])
		}
		c.Profiles[side] = p
	}
	for i := range a {
		c.Identical.add(a[i], b[i])
	}
	paired := func(figure func(Figures) float64) float64 {
		var changes []float64
		for i := range a {
			if base := figure(a[i].Figures); base > 0 {
				changes = append(changes, figure(b[i].Figures)/base-1)
			}
		}
		return quantile(changes, 0.5)
	}
	c.Throughput = paired(func(f Figures) float64 { return f.RPS })
	c.TTFT = paired(func(f Figures) float64 { return f.TTFT95 })
	c.TPOT = paired(func(f Figures) float64 { return f.TPOT95 })
	c.WithinNoise = c.Profiles[0].Lowest <= c.Profiles[1].Highest && c.Profiles[1].Lowest <= c.Profiles[0].Highest
	return c
}
