package main

import (
	"fmt"
	"math"
	"slices"

	"github.com/dustin/go-humanize"
)

// A series is one figure, round by round.
type series []float64

// quantile interpolates between the two nearest values. It is NaN if there are none.
func (s series) quantile(q float64) float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s))
	whole, part := math.Modf(q * float64(len(s)-1))
	low, high := sorted[int(whole)], sorted[min(int(whole)+1, len(s)-1)]
	return low + part*(high-low)
}

func (s series) median() float64 { return s.quantile(0.5) }

// over and minus work within each round, so that the machine's drift between rounds cancels.
func (s series) over(t series) series  { return s.pair(t, func(a, b float64) float64 { return a / b }) }
func (s series) minus(t series) series { return s.pair(t, func(a, b float64) float64 { return a - b }) }

func (s series) pair(t series, f func(a, b float64) float64) (result series) {
	for i := range min(len(s), len(t)) {
		result = append(result, f(s[i], t[i]))
	}
	return result
}

// String is the median, with the least and the greatest beside it.
func (s series) String() string {
	switch len(s) {
	case 0:
		return ""
	case 1:
		return figure(s[0])
	}
	return fmt.Sprintf("%s (%s to %s)", figure(s.median()), figure(slices.Min(s)), figure(slices.Max(s)))
}

// figure keeps about three digits.
func figure(v float64) string {
	switch size := math.Abs(v); {
	case size >= 99.95:
		return humanize.Commaf(math.Round(v))
	case size >= 9.995:
		return fmt.Sprintf("%.1f", v)
	default:
		return fmt.Sprintf("%.2f", v)
	}
}
