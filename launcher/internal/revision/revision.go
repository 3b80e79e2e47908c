// Package revision keeps each model at the weights that it has served with. Left
// to itself, an engine takes whatever the hub's main branch holds when it starts,
// so a crash at night could change the model.
package revision

import (
	"cmp"
	"context"

	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/internal/modelinfo"
)

// Pin returns m with a commit for each repository whose revision the operator has left
// open: the one that has served, or else the one that the cache has. vLLM's compile
// cache goes by the revision as it is spelled, so even a first start should name it.
func (b Book) Pin(m fleet.Model, env fleet.Env) fleet.Model {
	l, files := vllm.LoadingOf(m), modelinfo.NewFiles(env, m.Dir)
	entries, _ := b.read() // Record reports it
	choose := func(k vllm.Checkpoint, weights bool) string {
		if k.Revision != "" || !files.OnHub(k.Source) {
			return ""
		}
		if e := entries.find(fleet.Whole(m.Name), k.Source); e != nil {
			return e.Commit
		}
		if cached := files.Cached(k.Source, "", l.DownloadDir); holds(cached, weights) {
			return cached.Commit
		}
		return ""
	}

	at := vllm.Revisions{Model: choose(l.Model, true), Draft: choose(l.Draft, true), Tokenizer: choose(l.Tokenizer, false)}
	if files.OnHub(l.Config.Source) || files.Cached(m.Source, at.Model, "").Speculator {
		at.Model = "" // vLLM would look for the same commit in a second repository
	}
	if l.Draft.Source == l.Model.Source && l.Draft.Revision == "" && files.OnHub(l.Draft.Source) {
		at.Draft = cmp.Or(l.Model.Revision, at.Model)
	}
	if at.Model != "" && files.OnHub(l.Tokenizer.Source) && l.Tokenizer.Revision == "" {
		at.Tokenizer = cmp.Or(at.Tokenizer, "main") // it would take the model's
	}
	return vllm.AtRevisions(m, at)
}

func holds(cached modelinfo.Cached, weights bool) bool {
	return cached.Complete() || !weights && cached.Commit != ""
}

// Record notes what a ready worker of m has loaded, having been started with command and
// env. It returns the commit of the weights, which is empty if they are not from the hub.
func (b Book) Record(m fleet.Model, command fleet.Command, env fleet.Env) (string, error) {
	asked, given := vllm.LoadingOf(m), vllm.LoadingIn(m, command)
	files := modelinfo.NewFiles(env, command.Dir)
	loaded := func(k vllm.Checkpoint) modelinfo.Cached {
		if !files.OnHub(k.Source) {
			return modelinfo.Cached{}
		}
		return files.Cached(k.Source, k.Revision, given.DownloadDir)
	}

	var open []entry
	note := func(asked, given vllm.Checkpoint) {
		if commit := loaded(given).Commit; asked.Revision == "" && commit != "" {
			open = append(open, entry{Model: fleet.Whole(m.Name), Source: given.Source, Commit: commit})
		}
	}
	note(asked.Model, given.Model)
	note(asked.Tokenizer, given.Tokenizer)
	if asked.Draft.Source != asked.Model.Source {
		note(asked.Draft, given.Draft)
	}
	return loaded(given.Model).Commit, b.add(open)
}

// Offline returns the variables that keep an engine away from the hub, if the
// cache has all that it loads and the hub would fail it. It takes 5 seconds at most.
func Offline(ctx context.Context, m fleet.Model, command fleet.Command, env fleet.Env) fleet.Env {
	l, files := vllm.LoadingIn(m, command), modelinfo.NewFiles(env, command.Dir)
	var first vllm.Checkpoint
	for i, k := range []vllm.Checkpoint{l.Model, l.Draft, l.Tokenizer, l.Config} {
		if !files.OnHub(k.Source) {
			continue
		}
		if !holds(files.Cached(k.Source, k.Revision, l.DownloadDir), i < 2) {
			return nil
		}
		first = cmp.Or(first, k)
	}
	if first.Source == "" || files.Offline() || files.HubServes(ctx, first.Source, first.Revision) {
		return nil
	}
	return fleet.Env{"HF_HUB_OFFLINE": {Text: "1"}}
}
