package main

import (
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// A table is rows of cells, of which the first is the heading.
type table [][]string

// String is Markdown and a blank line, or nothing for a table with no figures.
func (t table) String() string {
	if len(t) < 2 || len(t[0]) < 2 {
		return ""
	}
	var b strings.Builder
	for i, row := range t {
		fmt.Fprintf(&b, "| %s |\n", strings.Join(row, " | "))
		if i == 0 {
			fmt.Fprintf(&b, "|%s\n", strings.Repeat("---|", len(row)))
		}
	}
	return b.String() + "\n"
}

func (c *comparison) report() string {
	text := fmt.Sprintf("%v%v%vMedians of %d rounds of %v, with the least and the greatest. %s\n", c.costs(), c.ratios(), c.latencies(), c.rounds, c.duration, machine())
	if c.bunched > 0 {
		text += fmt.Sprintf("Events were bunched in %d of the measurements, so the figures for streams are not to be trusted.\n", c.bunched)
	}
	return text
}

func (c *comparison) withRole(roles ...role) []gateway {
	return slices.DeleteFunc(slices.Clone(c.gateways), func(g gateway) bool { return !slices.Contains(roles, g.role) })
}

func (c *comparison) cost(gateway string, s scenario) series {
	return c.results[cell{gateway, s.name}].cost
}

func (c *comparison) costs() table {
	t := table{{"Gateway"}}
	for _, s := range c.scenarios {
		t[0] = append(t[0], s.measure+", "+s.unit)
	}
	for _, g := range c.withRole(ours, router, proxy) {
		row := []string{g.name}
		for _, s := range c.scenarios {
			row = append(row, c.cost(g.name, s).String())
		}
		t = append(t, row)
	}
	return t
}

// ratios sets each launcherd against the router that did better in that scenario, and against HAProxy.
func (c *comparison) ratios() (tables string) {
	for _, g := range c.withRole(ours) {
		t := table{{g.name + "'s cost", "Against the better router", "Target", "Against HAProxy", "Target"}}
		for _, s := range c.scenarios {
			var better series
			for _, r := range c.withRole(router) {
				if cost := c.cost(r.name, s); better == nil || cost.median() < better.median() {
					better = cost
				}
			}
			toRouter, toHAProxy := c.cost(g.name, s).over(better), c.cost(g.name, s).over(c.cost(haproxy, s))
			if len(toRouter)+len(toHAProxy) > 0 {
				t = append(t, []string{s.measure, toRouter.String(), verdict(toRouter, s.ofRouter), toHAProxy.String(), verdict(toHAProxy, s.ofHAProxy)})
			}
		}
		tables += t.String()
	}
	return tables
}

func verdict(ratio series, target float64) string {
	switch {
	case len(ratio) == 0:
		return ""
	case ratio.median() <= target:
		return fmt.Sprintf("%g, met", target)
	default:
		return fmt.Sprintf("%g, missed", target)
	}
}

func (c *comparison) latencies() table {
	timed := slices.DeleteFunc(slices.Clone(c.scenarios), func(s scenario) bool { return c.results[cell{direct, s.name}].median == nil })
	t := table{{"Added latency, µs"}, {"A direct call takes"}}
	for _, s := range timed {
		base := c.results[cell{direct, s.name}]
		t[0] = append(t[0], s.name+", median", s.name+", p99")
		t[1] = append(t[1], base.median.String(), base.p99.String())
	}
	for _, g := range c.withRole(ours, router, proxy) {
		row := []string{g.name}
		for _, s := range timed {
			base, through := c.results[cell{direct, s.name}], c.results[cell{g.name, s.name}]
			row = append(row, through.median.minus(base.median).String(), through.p99.minus(base.p99).String())
		}
		t = append(t, row)
	}
	return t
}

// machine is a sentence on the hardware.
func machine() string {
	cpu := runtime.GOARCH
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cores, _ := fs.CPUInfo(); len(cores) > 0 && cores[0].ModelName != "" {
			cpu = cores[0].ModelName
			if slices.Contains(cores[0].Flags, "hypervisor") {
				cpu += ", virtual"
			}
		}
	}
	var system unix.Utsname
	_ = unix.Uname(&system) // it fails only on a bad pointer
	kernel, _, _ := strings.Cut(unix.ByteSliceToString(system.Release[:]), "-")
	return fmt.Sprintf("Measured on %d cores (%s), Linux %s, %s.", runtime.NumCPU(), cpu, kernel, runtime.Version())
}
