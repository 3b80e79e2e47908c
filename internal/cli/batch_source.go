package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"launcherd/internal/api"
	"launcherd/internal/batch"
	"launcherd/internal/config"
)

// A batchSource is where a batch's answers will come from: a daemon, or else a private launcher.
type batchSource struct {
	choices []batch.Choice
	daemon  *api.Client
	adhoc   config.Adhoc
}

// chooseSource starts nothing, so that a batch that is refused or complete costs no model's start.
func (a *app) chooseSource(ctx context.Context, f *batchFlags, names []string) (batchSource, error) {
	if len(names) == 0 { // there are no rows
		return batchSource{}, nil
	}
	var status api.Status
	if !f.private && !f.anyOf("args", "replicas", "tensor-parallel", "runtime", "image") {
		client, answer, err := a.connect(ctx)
		if err != nil && a.socketPath != "" {
			return batchSource{}, err
		}
		status = answer
		if choices, ok := batch.Choose(status.Models, names); ok && !slices.ContainsFunc(batch.Models(choices), cannotServe) {
			return batchSource{choices: choices, daemon: client}, nil
		}
	}
	source, err := a.privateSource(f, names)
	if err == nil && len(status.Models) > 0 {
		var states []string
		for _, m := range status.Models {
			states = append(states, m.Name+" is "+m.State)
		}
		fmt.Fprintf(a.log, "The daemon does not serve %s (%s), so this batch needs a launcher of its own.\n", modelNames(source.choices), strings.Join(states, ", "))
	}
	return source, err
}

// cannotServe is also true of a model whose GPUs a job has taken, which may well be this job.
func cannotServe(m api.Model) bool {
	_, blocked := m.Wanting(func(w api.Worker) bool { return !w.Blocked })
	return batch.Down(m) != nil || blocked
}

// privateSource takes the names for those of --config's models, or else for one repository or folder.
func (a *app) privateSource(f *batchFlags, names []string) (source batchSource, err error) {
	if source.adhoc, err = f.launcher.adhoc(""); err != nil {
		return source, err
	}
	choose := func() (err error) {
		trial := source.adhoc
		trial.Base, trial.Key = a.configPath, "unused" // a job's launcher does not read the file's keys
		c, err := trial.Load()
		if err != nil {
			return err
		}
		var models []api.Model
		for _, m := range c.Models {
			models = append(models, api.Model{Name: m.Name, Source: m.Source, Aliases: m.Aliases, Adapters: m.Flags.LoRAs})
		}
		source.choices, _ = batch.Choose(models, names)
		return nil
	}
	switch err := choose(); {
	case source.choices != nil:
		if models := batch.Models(source.choices); len(models) == 1 {
			source.adhoc.Model = models[0].Name
		}
		return source, nil
	case err != nil && a.configPath != "" && (len(names) > 1 || names[0] == "" || strings.Contains(names[0], ":")):
		return source, err
	case slices.Contains(names, ""):
		return source, usagef("say which model with --model")
	case len(names) > 1:
		return source, usagef("the rows ask for several models (%.300s), and no daemon serves them all; give a --config that has them, or one --model for every row", strings.Join(names, ", "))
	}
	source.adhoc.Model = names[0]
	return source, choose()
}

func modelNames(choices []batch.Choice) string {
	var names []string
	for _, m := range batch.Models(choices) {
		names = append(names, m.Name)
	}
	return strings.Join(names, ", ")
}

func (a *app) sendBatch(ctx context.Context, run *batch.Run, source batchSource) (err error) {
	var service batch.Service
	if source.daemon != nil {
		fmt.Fprintf(a.log, "Using %s, which runs already, at low priority.\n", modelNames(source.choices))
		service = batch.Service{Status: source.daemon.Status, Key: strings.TrimSpace(os.Getenv("OPENAI_API_KEY")), Shared: true}
	} else {
		var job *job
		if job, err = a.startJob(ctx, source.adhoc); err != nil {
			return err
		}
		defer func() {
			if stopErr := job.stop(); stopErr != nil { // the answers are written, and are no worse for it
				fmt.Fprintln(a.log, "warning:", stopErr)
			}
		}()
		ctx, service = job.ctx, batch.Service{Status: job.client.Status, Key: job.key}
	}
	p := a.progress()
	defer p.Done()
	return run.Send(ctx, service, showBatch(p))
}
