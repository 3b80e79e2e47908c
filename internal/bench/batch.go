package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/tidwall/gjson"

	"launcherd/internal/api"
	"launcherd/internal/bench/load"
)

// What `launcherctl batch` may take for a million rows, and for ten times as many.
const (
	usualMemory = 150e6
	largeMemory = 500e6
	largeTime   = 12 // times as long
)

func batchSizeCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{Use: "batch-size", Short: "Check a batch's memory and time at a million rows and at ten million", Args: cobra.NoArgs}
	rows := cmd.Flags().Int("rows", 1_000_000, "the smaller batch has this `many`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *rows < 1 || *rows > 10_000_000 {
			return errors.New("--rows must be from 1 to 10000000")
		}
		return measureBatchSize(cmd.Context(), o, *rows)
	}
	return cmd
}

// A spending is what one run of launcherctl took.
type spending struct {
	wall, cpu time.Duration
	memory    float64 // resident bytes, at the peak
}

// A batchCost is that of a whole batch, and of resuming it when all but a row is done.
type batchCost struct {
	rows           int
	whole, resumed spending
}

func measureBatchSize(ctx context.Context, o *options, rows int) error {
	r, err := newRig()
	if err != nil {
		return err
	}
	defer r.close()
	stop, err := r.serveAtOnce()
	if err != nil {
		return err
	}
	defer stop()

	t := table{{"Rows", "Time", "Rows a second", "CPU time", "Peak memory", "Resuming takes", "Its peak memory"}}
	costs := []batchCost{{rows: rows}, {rows: 10 * rows}}
	for i := range costs {
		c := &costs[i]
		if err := c.measure(ctx, r, beside(o.launcherd, "launcherctl")); err != nil {
			return err
		}
		t = append(t, []string{
			humanize.Comma(int64(c.rows)), seconds(c.whole.wall), figure(float64(c.rows) / c.whole.wall.Seconds()), seconds(c.whole.cpu),
			megabytes(c.whole.memory), seconds(c.resumed.wall), megabytes(c.resumed.memory),
		})
		log.Print(t[i+1])
	}
	return errors.Join(o.page.publish("size", t.String()+machine()), judgeBatchSize(costs[0], costs[1]))
}

// serveAtOnce stands in for a daemon whose endpoint is the engine itself, which leaves the cores to the batch.
func (r *rig) serveAtOnce() (stop func(), err error) {
	engine, err := net.Listen("unix", r.path("engine.sock"))
	if err != nil {
		return nil, err
	}
	control, err := net.Listen("unix", r.path("control.sock"))
	if err != nil {
		engine.Close()
		return nil, err
	}
	status := api.Status{
		Endpoints: []string{"unix:" + engine.Addr().String()},
		Models:    []api.Model{{Name: load.Model, Source: "stand-in/model", State: "ready", Window: 256}},
	}
	go func() { _ = load.Serve(engine) }()
	go func() {
		_ = http.Serve(control, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(status) }))
	}()
	return func() { engine.Close(); control.Close() }, nil
}

func judgeBatchSize(usual, large batchCost) error {
	var misses []error
	for c, limit := range map[batchCost]float64{usual: usualMemory, large: largeMemory} {
		if peak := max(c.whole.memory, c.resumed.memory); peak > limit {
			misses = append(misses, fmt.Errorf("%d rows took %s, and may take %s", c.rows, megabytes(peak), megabytes(limit)))
		}
	}
	if ratio := large.whole.cpu.Seconds() / usual.whole.cpu.Seconds(); ratio > largeTime {
		misses = append(misses, fmt.Errorf("ten times the rows took %.1f times the CPU time, and may take %d", ratio, largeTime))
	}
	if ratio := large.whole.wall.Seconds() / usual.whole.wall.Seconds(); ratio > largeTime {
		misses = append(misses, fmt.Errorf("ten times the rows took %.1f times as long, and may take %d; was the machine quiet?", ratio, largeTime))
	}
	return errors.Join(misses...)
}

func (c *batchCost) measure(ctx context.Context, r *rig, launcherctl string) (err error) {
	in, out := r.path("in.jsonl"), r.path(fmt.Sprintf("%d.jsonl", c.rows))
	run := func() (spending, error) {
		return spend(exec.CommandContext(ctx, launcherctl, "batch", "--socket", r.path("control.sock"), "-i", in, "-o", out, "--prompt", "<<0 {text}>>"))
	}
	if err := writeRows(in, c.rows); err != nil {
		return err
	}
	if c.whole, err = run(); err != nil {
		return err
	}
	info, err := os.Stat(out)
	if err != nil {
		return err
	}
	if err := os.Truncate(out, info.Size()-10); err != nil {
		return err
	}
	if c.resumed, err = run(); err != nil {
		return err
	}
	return hasEveryRowOnce(c.rows, "response", out)
}

func spend(cmd *exec.Cmd) (spending, error) {
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	began := time.Now()
	if err := cmd.Run(); err != nil {
		return spending{}, fmt.Errorf("%s: %w", cmd.Path, err)
	}
	s := cmd.ProcessState
	return spending{time.Since(began), s.UserTime() + s.SystemTime(), float64(s.SysUsage().(*syscall.Rusage).Maxrss << 10)}, nil
}

// writeRows writes transcripts with the ids 0 to count-1.
func writeRows(path string, count int) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	text := bufio.NewWriter(file)
	for id := range count {
		fmt.Fprintf(text, `{"id":%d,"text":"%[1]d %s"}`+"\n", id, transcripts[id%len(transcripts)]) // Flush reports an error
	}
	return errors.Join(text.Flush(), file.Close())
}

// hasEveryRowOnce checks that the files have the rows of writeRows between them, each with a field.
func hasEveryRowOnce(count int, field string, paths ...string) error {
	seen := make([]bool, count)
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		lines := bufio.NewScanner(file)
		for lines.Scan() {
			id := gjson.GetBytes(lines.Bytes(), "id").Uint()
			if id >= uint64(count) || seen[id] || gjson.GetBytes(lines.Bytes(), field).Str == "" {
				return fmt.Errorf("%s has a line that is repeated or wrong: %.200s", path, lines.Bytes())
			}
			seen[id] = true
		}
		if err := lines.Err(); err != nil {
			return err
		}
	}
	if id := slices.Index(seen, false); id >= 0 {
		return fmt.Errorf("the row with id %d has no %s", id, field)
	}
	return nil
}

func beside(program, name string) string { return filepath.Join(filepath.Dir(program), name) }

func seconds(d time.Duration) string { return figure(d.Seconds()) + " s" }

func megabytes(bytes float64) string { return fmt.Sprintf("%.0f MB", bytes/1e6) }
