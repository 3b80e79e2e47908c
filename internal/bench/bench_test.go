package main

import (
	"bytes"
	"fmt"
	"image/png"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"launcherd/internal/bench/load"
)

// TestMain lets the test binary be the stand-in engine, as the program itself is.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		log.Fatal(standIn(os.Args))
	}
	m.Run()
}

func TestASeriesShowsItsMedianAndItsSpread(t *testing.T) {
	for want, s := range map[string]series{
		"":                      nil,
		"0.50":                  {0.5},
		"2.00 (-1.00 to 1,235)": {1234.6, -1, 2},
		"25.0 (10.0 to 100)":    {30, 9.999, 99.99, 20},
	} {
		if got := s.String(); got != want {
			t.Errorf("%v: got %q, want %q", []float64(s), got, want)
		}
	}
	var s series
	for i := range 201 {
		s = append(s, float64(200-i))
	}
	if got := s.quantile(0.99); got != 198 {
		t.Errorf("p99 of 0 to 200 is %v", got)
	}
}

func TestOnlyADifferenceInEveryRoundIsBeyondTheNoise(t *testing.T) {
	if got := withinNoise(series{0.9, 1.2}) + withinNoise(series{0.9, 0.99}) + withinNoise(series{1.01, 1.2}); got != "yesnono" {
		t.Error(got)
	}
}

func TestRatiosAndAddedLatenciesAreTakenWithinEachRound(t *testing.T) {
	c := comparison{gateways: gateways("", "")[:6], scenarios: scenarios[:1], results: map[cell]figures{}}
	for name, rounds := range map[string]series{
		"launcherd": {100, 400, 180}, "sglang-router": {900, 900, 900}, "vllm-router": {250, 800, 600},
		haproxy: {50, 100, 90}, "nginx": {1, 1, 1}, direct: {10, 390, 20},
	} {
		for _, v := range rounds {
			c.record(cell{name, "small"}, load.Result{Cost: v, Latencies: []float64{v, v, v + 100}})
		}
	}
	for _, want := range []string{
		"| launcherd | 180 (100 to 400) |\n",
		"| CPU per small request | 0.40 (0.30 to 0.50) | 0.5, met | 2.00 (2.00 to 4.00) | 1.75, missed |\n",
		"| A direct call takes | 20.0 (10.0 to 390) | 118 (108 to 488) |\n",
		"| launcherd | 90.0 (10.0 to 160) | 90.0 (10.0 to 160) |\n",
	} {
		if !strings.Contains(c.report(), want) {
			t.Errorf("no %q in\n%s", want, c.report())
		}
	}
	chart, err := c.chart()
	if err == nil {
		_, err = png.Decode(bytes.NewReader(chart))
	}
	if err != nil {
		t.Errorf("the chart: %v", err)
	}
}

func TestTablesAreCollectedFromGoTest(t *testing.T) {
	const output = `=== RUN   TestSimulatedA
    a_test.go:1: [batch] Settings: none | Queue: 46
    a_test.go:2: a remark: not a row
        a_test.go:3: [batch] Settings: a = 1: b | 429s: 3
--- SKIP: TestSimulatedTrace (0.00s)
BenchmarkScaleWaiters/100000-2   	 5000	   212345.6 ns/op	      0.25 kB/waiter
BenchmarkOther-2   	 5000	   1 ns/op
`
	want := map[string]string{"batch": "| Settings | Queue | 429s |\n|---|---|---|\n| none | 46 |  |\n| a = 1: b |  | 3 |\n\n"}
	if diff := cmp.Diff(want, simulatedTables(output)); diff != "" {
		t.Error(diff)
	}
	if got := scaleTables(output)["scale"]; !strings.Contains(got, "---|\n| `Waiters/100000` | 212,346 ns/op; 0.25 kB/waiter |\n\n") {
		t.Error(got)
	}
	if got := scaleTables("PASS\n"); len(got) > 0 {
		t.Errorf("with no benchmark, got %v", got)
	}
}

func TestMistakenFlagsAreExplained(t *testing.T) {
	for args, want := range map[string]string{
		"gateways --gateways envoy":              `cannot measure "envoy": choose from launcherd, sglang-router`,
		"gateways --scenarios=":                  "nothing to measure: choose from small",
		"gateways --seconds NaN":                 "--seconds must be from 0.1 to 120",
		"gateways --rounds 0":                    "--rounds from 1 to 100",
		"gateways --launcherd /absent/launcherd": "`make bench` builds and installs",
		"batch-size --rows 0":                    "--rows must be from 1",
		"batch-speed --rounds 0":                 "--rounds must be from 1",
		"real":                                   "--vllm must name a program",
	} {
		cmd := command()
		cmd.SetArgs(strings.Fields(args))
		cmd.SilenceErrors = true
		if err := cmd.Execute(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestABatchIsHeldToEachOfItsLimits(t *testing.T) {
	usual := batchCost{rows: 1e6, whole: spending{time.Minute, time.Minute, 150e6}}
	for want, large := range map[string]batchCost{
		"<nil>":                   {whole: spending{12 * time.Minute, 12 * time.Minute, 500e6}},
		"took 501 MB":             {resumed: spending{memory: 501e6}},
		"13.0 times the CPU time": {whole: spending{cpu: 13 * time.Minute}},
		"13.0 times as long":      {whole: spending{wall: 13 * time.Minute}},
	} {
		if got := fmt.Sprint(judgeBatchSize(usual, large)); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTheBuiltLauncherdIsMeasuredUnderEveryKindOfLoad(t *testing.T) {
	program := filepath.Join(t.TempDir(), "launcherd")
	if out, err := exec.Command("go", "build", "-o", program, "launcherd/cmd/launcherd").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for name, l := range map[string]load.Load{
		"requests": load.Requests{Clients: 4, Size: 128_000},
		"streams":  load.Streams{Count: 8, Gap: 20 * time.Millisecond},
		"hold":     load.Hold{Count: 100, Gap: 100 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := comparison{
				gateways:  []gateway{launcherd("launcherd", program, "tcp"), {direct, none, startEngines}},
				scenarios: []scenario{{name: name, load: l}},
				rounds:    1, duration: time.Second, lenient: true,
			}
			if err := c.run(t.Context()); err != nil {
				t.Fatal(err)
			}
			if cost := c.cost("launcherd", c.scenarios[0]); !(cost.median() > 0) {
				t.Errorf("got a cost of %v", cost)
			}
		})
	}
}
