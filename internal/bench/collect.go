package main

import (
	"context"
	"fmt"
	"log"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// collect runs `go test` and publishes the tables in its output. A table that
// is not there, as when a test skips for want of its trace, stays as it was.
func collect(ctx context.Context, p page, parse func(output string) map[string]string, args ...string) error {
	cmd := exec.CommandContext(ctx, "go", append([]string{"test", "-count", "1", "-p", "1"}, args...)...)
	log.Print(strings.Join(cmd.Args, " "))
	output, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("go test: %w\n%s", err, output)
	}
	tables := parse(string(output))
	if len(tables) == 0 {
		log.Print("it gave no figures")
	}
	for _, name := range slices.Sorted(maps.Keys(tables)) {
		if err := p.publish(name, tables[name]); err != nil {
			return err
		}
	}
	return nil
}

// A simulation logs a row as "[TABLE] HEADING: CELL | HEADING: CELL".
var loggedRow = regexp.MustCompile(`(?m)^\s+\w+\.go:\d+: \[([a-z-]+)\] (.+)$`)

func simulatedTables(output string) map[string]string {
	tables := map[string]table{}
	for _, match := range loggedRow.FindAllStringSubmatch(output, -1) {
		tables[match[1]] = tables[match[1]].with(strings.Split(match[2], " | "))
	}
	texts := map[string]string{}
	for name, t := range tables {
		texts[name] = t.String()
	}
	return texts
}

// with adds a row of "HEADING: CELL", and a column for each heading that is new.
func (t table) with(cells []string) table {
	if t == nil {
		t = table{nil}
	}
	t = append(t, make([]string, len(t[0])))
	for _, cell := range cells {
		heading, text, _ := strings.Cut(cell, ": ")
		if !slices.Contains(t[0], heading) {
			for i := range t {
				t[i] = append(t[i], "")
			}
			t[0][len(t[0])-1] = heading
		}
		t[len(t)-1][slices.Index(t[0], heading)] = text
	}
	return t
}

// A benchmark's line is its name, its count of runs, and then values and their units.
var (
	scaleLine   = regexp.MustCompile(`(?m)^BenchmarkScale[_/]?(\S*?)(?:-\d+)?[ \t]+\d+[ \t]+(.+)$`)
	scaleFigure = regexp.MustCompile(`(\S+) (\S+)`)
)

func scaleTables(output string) map[string]string {
	t := table{{"Benchmark", "Figures"}}
	for _, line := range scaleLine.FindAllStringSubmatch(output, -1) {
		var figures []string
		for _, f := range scaleFigure.FindAllStringSubmatch(line[2], -1) {
			if v, err := strconv.ParseFloat(f[1], 64); err == nil && v >= 1000 {
				f[1] = figure(v)
			}
			figures = append(figures, f[1]+" "+f[2])
		}
		t = append(t, []string{"`" + line[1] + "`", strings.Join(figures, "; ")})
	}
	if len(t) == 1 {
		return nil
	}
	return map[string]string{"scale": t.String() + machine()}
}
