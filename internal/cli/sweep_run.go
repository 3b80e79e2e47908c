package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"launcherd/internal/api"
	"launcherd/internal/fleet"
	"launcherd/internal/shell"
	"launcherd/internal/tune/evidence"
	"launcherd/internal/tune/sweep"
)

// A sweepResult is what a sweep or a comparison prints.
type sweepResult struct {
	sweep.Analysis
	Folder  string `json:"folder"`
	Applied bool   `json:"applied"`
}

// measure carries out a sweep or a comparison, and leaves the model serving.
func (a *app) measure(cmd *cobra.Command, model string, c sweep.Config, flags measureFlags) error {
	ctx := cmd.Context()
	if err := flags.complete(cmd, &c); err != nil {
		return err
	}
	client, m, err := a.connectToModel(ctx, model)
	if err != nil {
		return err
	}
	c.Model, c.Source = m.Name, m.Source
	flags.out = cmp.Or(flags.out, cmd.Name()+"-"+strings.ReplaceAll(m.Name, "/", "-"))
	load, err := flags.workload(ctx, client, c)
	if err != nil {
		return err
	}
	c.Workload = load.Spec

	p := a.progress()
	defer p.Done()
	b := &bench{client: client, config: c, offline: flags.offline, progress: p}
	result := sweepResult{Folder: flags.out}
	if result.Analysis, err = b.sweep(ctx, &sweep.Sweep{Workload: load, Bench: b}, flags.out); err != nil {
		return err
	}
	if result.Applied = flags.apply && result.Failure == ""; result.Applied {
		if err := client.Tune(ctx, m.Name, tunedBy(result.Analysis)); err != nil {
			return err
		}
	}
	if b.taken || result.Applied {
		if _, err = awaitSettled(ctx, client, m.Name, p); result.Applied && errors.As(err, new(startError)) {
			result.Applied = false
			err = errors.Join(err, errors.New("the choice has not been kept"), untune(ctx, client, m, p))
		}
	}
	p.Done()
	if result.Failure != "" {
		err = errors.Join(errors.New(result.Failure), err)
	}
	return errors.Join(a.print(result, func(w io.Writer) { printSweep(w, c, result) }), err)
}

// sweep holds the model and the folder while it makes the runs that are missing.
func (b *bench) sweep(ctx context.Context, s *sweep.Sweep, dir string) (analysis sweep.Analysis, err error) {
	ctx, lost := context.WithCancelCause(ctx)
	defer lost(nil)
	if b.hold, err = b.client.Bench(ctx, b.config.Model, lost); err != nil {
		return analysis, err
	}
	defer b.hold.Close()
	b.http, b.config.Settings = b.hold.Engine(sweep.MaxClients), b.hold.Digest

	folder, err := evidence.Open(dir, b.config)
	if errors.As(err, new(evidence.ForeignError)) {
		return analysis, usageError{err}
	} else if err != nil {
		return analysis, err
	}
	defer folder.Close()
	if s.Runs, err = folder.Resume(); err != nil {
		return analysis, err
	} else if len(s.Runs) > 0 {
		b.progress.Println(fmt.Sprintf("resuming after the runs that %s has (%d)", dir, len(s.Runs)))
	}
	s.Config = b.config
	s.Begin = func(step sweep.Step, left time.Duration) {
		b.doing = fmt.Sprintf("about %s left; %v", roughly(left), step)
		b.progress.Set(b.doing)
	}
	s.End = func(r sweep.Run) error {
		b.progress.Println(describeRun(r))
		return folder.Add(r)
	}
	if analysis, err = s.Run(ctx); errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	if !slices.ContainsFunc(s.Runs, func(r sweep.Run) bool { return r.Failure == "" }) {
		return analysis, errors.Join(cmp.Or(err, errors.New(analysis.Failure)), folder.Abandon())
	}
	if err != nil {
		err = fmt.Errorf("%w\n%s goes back to its own settings, and the same command resumes from %s", err, b.config.Model, dir)
	}
	return analysis, errors.Join(err, folder.Write(s.Runs, analysis))
}

func roughly(d time.Duration) string {
	if d < 2*time.Minute {
		return fmt.Sprintf("%.0f s", d.Seconds())
	}
	return fmt.Sprintf("%.0f min", d.Minutes())
}

func describeRun(r sweep.Run) string {
	if r.Failure != "" {
		return fmt.Sprintf("%v: %s", r.Step, r.Failure)
	}
	f := r.Figures
	return fmt.Sprintf("%v: %s requests/s, p95 TTFT %s ms, p95 TPOT %s ms", r.Step, evidence.Number(f.RPS), evidence.Number(f.TTFT95), evidence.Number(f.TPOT95))
}

func tunedBy(a sweep.Analysis) *fleet.Tuned {
	chosen := a.Comparison.Profiles[1]
	return &fleet.Tuned{
		Flags: a.Flags, At: time.Now(),
		Workload: fleet.TunedFor{InputTokens: chosen.Input, OutputTokens: chosen.Output, RequestsPerSecond: chosen.RPS, Clients: a.Clients},
	}
}

func printSweep(w io.Writer, c sweep.Config, r sweepResult) {
	points := func(title, chosen string, points ...sweep.Point) {
		t := newTable(w, title, "RUNS", "REQUESTS/S", "P95 TTFT MS", "P95 TPOT MS", "NOTE")
		for _, p := range points {
			if p.Measured() {
				t.row(p.Value, p.Runs, evidence.Number(p.RPS), evidence.Number(p.TTFT95), evidence.Number(p.TPOT95), evidence.Remark(p, chosen))
			} else {
				t.row(p.Value, p.Runs, "", "", "", evidence.Remark(p, chosen))
			}
		}
		t.print()
	}
	for _, choice := range r.Choices {
		points(strings.ToUpper(strings.TrimPrefix(choice.Flag, "--")), choice.Chosen, choice.Points...)
	}
	if r.Comparison != nil && c.Compare != nil {
		points("PROFILE", "", r.Comparison.Profiles[0].Point, r.Comparison.Profiles[1].Point)
	}
	fmt.Fprintln(w)
	for _, line := range evidence.Findings(c, r.Analysis) {
		fmt.Fprintln(w, line)
	}
	switch {
	case r.Applied:
		fmt.Fprintf(w, "%s now has the tuned flags %s\n", c.Model, shell.Line(r.Flags...))
	case r.Flags != nil && r.Failure == "":
		fmt.Fprintf(w, "Chosen: %s\nThe same command with --apply puts that in force, and measures nothing again.\n", shell.Line(r.Flags...))
	}
	fmt.Fprintln(w, "The report is", filepath.Join(r.Folder, evidence.Report))
}

// untune gives a model back the tuned flags that it had as m, if any.
func untune(ctx context.Context, client *api.Client, m api.Model, p *progress) error {
	err := client.Tune(ctx, m.Name, nil)
	if err == nil && m.Tuned != nil {
		err = client.Tune(ctx, m.Name, m.Tuned)
	}
	if err == nil {
		_, err = awaitSettled(ctx, client, m.Name, p)
	}
	return err
}
