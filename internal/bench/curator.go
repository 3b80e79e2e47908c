package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"launcherd/internal/fleet"
	"launcherd/internal/sim/server"
	"launcherd/internal/socket"
)

// NeMo Curator's job, as examples/batch/stages.sh runs it, on two simulated H100s.
const (
	curatorRows, curatorShards, curatorStages = 2048, 4, 5

	curatorSlots    = 128
	curatorTarget   = 0.97 // of peak
	curatorSettings = `
		runtimes.default = { command = [%q], env.ENGINESIM_RECORD = %q }
		models.gemma = { model = "org/gemma", replicas = 2, args = "--max-num-seqs %d" }`
)

func curatorCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{Use: "batch-speed", Short: "Compare Curator's job under `launcherctl batch` with its simulated engines' peak", Args: cobra.NoArgs}
	rounds := cmd.Flags().Int("rounds", 3, "how often the measurement is repeated")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *rounds < 1 || *rounds > maxRounds {
			return fmt.Errorf("--rounds must be from 1 to %d", maxRounds)
		}
		program, err := filepath.Abs(o.launcherd)
		if err != nil {
			return err
		}
		var job, peak series
		for range *rounds {
			jobTime, peakTime, err := measureCurator(cmd.Context(), program)
			if err != nil {
				return err
			}
			job, peak = append(job, curatorRows*curatorStages/jobTime.Seconds()), append(peak, curatorRows*curatorStages/peakTime.Seconds())
		}
		var shares series
		for _, share := range job.over(peak) {
			shares = append(shares, 100*share)
		}
		met := map[bool]string{true: "met", false: "missed"}[shares.median() >= 100*curatorTarget]
		t := table{
			{"Peak, requests a second", "The job", "% of peak", "Target"},
			{peak.String(), job.String(), shares.String(), fmt.Sprintf("%g, %s", 100*curatorTarget, met)},
		}
		return o.page.publish("speed", fmt.Sprintf("%sMedians of %d rounds, with the least and the greatest. %s", t, *rounds, machine()))
	}
	return cmd
}

// measureCurator times the job, and then the same requests sent straight to the same engines.
func measureCurator(ctx context.Context, launcherd string) (job, peak time.Duration, err error) {
	r, err := newRig()
	if err != nil {
		return 0, 0, err
	}
	defer r.close()
	settings := fmt.Sprintf(curatorSettings, beside(launcherd, "enginesim"), r.dir, curatorSlots)
	n, err := r.startNode(ctx, launcherd, settings, startPatience, "CUDA_VISIBLE_DEVICES=", "HF_HUB_OFFLINE=1")
	if err != nil {
		return 0, 0, err
	}
	if job, err = runCuratorJob(ctx, r, filepath.Dir(launcherd)); err != nil {
		return 0, 0, err
	}
	var bodies []string
	for _, w := range n.workers {
		received, err := os.ReadFile(r.path(fmt.Sprintf("%d.requests", w.PID)))
		if err != nil {
			return 0, 0, err
		}
		for line := range strings.Lines(string(received)) {
			var request server.Request
			if err := json.Unmarshal([]byte(line), &request); err != nil {
				return 0, 0, err
			}
			bodies = append(bodies, request.Body)
		}
	}
	if len(bodies) != curatorRows*curatorStages {
		return 0, 0, fmt.Errorf("the engines got %d requests, and not %d", len(bodies), curatorRows*curatorStages)
	}
	peak, err = saturate(ctx, n, bodies)
	return job, peak, err
}

func runCuratorJob(ctx context.Context, r *rig, bin string) (time.Duration, error) {
	if err := writeRows(r.path("in.jsonl"), curatorRows); err != nil {
		return 0, err
	}
	var outputs []string
	shards, ctx := errgroup.WithContext(ctx)
	began := time.Now()
	for i := range curatorShards {
		outputs = append(outputs, r.path(fmt.Sprintf("shard-%d/questions.jsonl", i)))
		cmd := exec.CommandContext(ctx, "examples/batch/stages.sh", "gemma", r.path("in.jsonl"), r.dir, fmt.Sprintf("%d/%d", i, curatorShards))
		cmd.Env = []string{"PATH=" + bin, "LAUNCHERD_SOCKET=" + r.path("state/control.sock")}
		shards.Go(func() error {
			if output, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("shard %d: %w\n%s", i, err, output)
			}
			return nil
		})
	}
	if err := shards.Wait(); err != nil {
		return 0, err
	}
	took := time.Since(began)
	return took, hasEveryRowOnce(curatorRows, "questions", outputs...)
}

// saturate keeps a queue in every engine until all the bodies are answered, with no gateway and no order of stages.
func saturate(ctx context.Context, n node, bodies []string) (time.Duration, error) {
	left := make(chan string, len(bodies))
	for _, body := range bodies {
		left <- body
	}
	close(left)
	callers, ctx := errgroup.WithContext(ctx)
	began := time.Now()
	for _, w := range n.workers {
		for range 2 * curatorSlots {
			callers.Go(func() error { return drain(ctx, w.address, left) })
		}
	}
	err := callers.Wait()
	return time.Since(began), err
}

// drain sends bodies one after another, on a connection of its own.
func drain(ctx context.Context, engine fleet.Address, bodies <-chan string) error {
	client := socket.Client(engine)
	defer client.CloseIdleConnections()
	for body := range bodies {
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/v1/chat/completions", strings.NewReader(body)) // the URL is fixed
		req.Header.Set("Content-Type", "application/json")
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		reply, err := io.ReadAll(resp.Body)
		if resp.Body.Close(); err != nil || resp.StatusCode != http.StatusOK {
			return errors.Join(fmt.Errorf("an engine answered %s: %.200s", resp.Status, reply), err)
		}
	}
	return nil
}
