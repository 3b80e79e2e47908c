package evidence

import (
	"encoding/csv"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"launcherd/internal/fleet"
	"launcherd/internal/tune/sweep"
)

func config() sweep.Config {
	return sweep.Config{Model: "<script>m", Repeats: 2, Clients: 4, Axes: []sweep.Axis{{Flag: "--x", Values: []string{"=1+1", "<b>", "fails"}}}}
}

func open(t *testing.T, dir string) *Folder {
	t.Helper()
	f, err := Open(dir, config())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return f
}

// written returns a reader of the files of a whole sweep.
func written(t *testing.T) func(name string) string {
	var runs []sweep.Run
	a := sweep.Analyse(config(), nil)
	for ; a.Next != nil; a = sweep.Analyse(config(), runs) {
		r := sweep.Run{
			Step: *a.Next, Number: len(runs) + 1, Figures: sweep.Figures{RPS: float64(100 - len(a.Next.Value) + 3*a.Next.Repeat)},
			Results: []sweep.Result{{Sent: 1, First: 1.25, Done: 2.25, Output: 11, Hash: "12e3"}},
			Samples: []sweep.Sample{{Engine: new(fleet.Sample)}, {At: 1, Issued: 3, Completed: 1, Engine: &fleet.Sample{PrefixQueries: 7}}},
		}
		if r.Value == "fails" {
			r.Failure = "no memory"
		}
		runs = append(runs, r)
	}
	dir := t.TempDir()
	if err := open(t, dir).Write(runs, a); err != nil {
		t.Fatal(err)
	}
	return func(name string) string {
		text, _ := os.ReadFile(filepath.Join(dir, name))
		return string(text)
	}
}

func TestEachTableHasItsFiguresUnderTheirNames(t *testing.T) {
	read := written(t)
	for _, c := range []struct {
		file, column string
		row          int
		want         string
	}{
		{"summary.csv", "value", 1, "'=1+1"},
		{"summary.csv", "requests_per_s", 2, "100"},
		{"summary.csv", "run", 3, "4"}, // the third has failed
		{"request-results.csv", "ttft_ms", 1, "250"},
		{"request-results.csv", "tpot_ms", 1, "100"},
		{"traffic-samples.csv", "outstanding_requests", 2, "2"},
		{"system-metrics.csv", "elapsed_s", 2, "1"},
		{"run-evidence.csv", "flags", 1, "'--x =1+1"},
		{"run-evidence.csv", "cache_queried_tokens", 1, "7"},
		{"run-evidence.csv", "failure", 3, "no memory"},
	} {
		rows, err := csv.NewReader(strings.NewReader(read(c.file))).ReadAll()
		if err != nil {
			t.Fatal(c.file, err)
		}
		if got := rows[c.row][slices.Index(rows[0], c.column)]; got != c.want {
			t.Errorf("%+v: it is %q", c, got)
		}
	}
}

func TestTheReportStandsAloneAndKeepsTextAsText(t *testing.T) {
	page := written(t)(Report)
	for _, want := range []string{"&lt;script&gt;m", "Chosen: <code>--x =1&#43;1", "1.0% less than &lt;b&gt;", "is within the noise", "failed: no memory", `<circle class="pick"`} {
		if !strings.Contains(page, want) {
			t.Errorf("it lacks %q", want)
		}
	}
	for _, unwanted := range []string{"<script", "<b>", "src=", "href=", "url(", "NaN", "ZgotmplZ"} {
		if strings.Contains(page, unwanted) {
			t.Errorf("it has %q", unwanted)
		}
	}
}

func TestAFolderIsOneSweepsAlone(t *testing.T) {
	dir, other := t.TempDir(), config()
	other.Clients++
	open(t, dir)
	for _, c := range []struct {
		dir    string
		config sweep.Config
		want   string
	}{{dir, config(), "a sweep that is running"}, {dir, other, `another "clients"`}, {filepath.Dir(dir), config(), "not a sweep's"}} {
		if _, err := Open(c.dir, c.config); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v, and not %q", err, c.want)
		}
	}
}

func TestOnlyTheLastFailuresAreMadeAgain(t *testing.T) {
	f := open(t, t.TempDir())
	for i, failure := range []string{"early", "", "late", "late"} {
		if err := f.Add(sweep.Run{Number: i + 1, Failure: failure}); err != nil {
			t.Fatal(err)
		}
	}
	if runs, err := f.Resume(); err != nil || len(runs) != 2 || runs[0].Failure != "early" {
		t.Errorf("%+v, %v", runs, err)
	}
}
