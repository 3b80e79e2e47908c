package vllm

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"launcherd/internal/fleet"
)

// A Checkpoint is a model's files at some revision.
type Checkpoint struct {
	Source   string // a hub repository, a path or a URL
	Revision string // empty for the repository's main branch
}

// A NamedFile is a flag's value that the engine reads as a file or a folder, if it is a path.
type NamedFile struct{ Flag, Value string }

// fileFlags may each name a file. Most also take something else, such as a template or a repository.
var fileFlags = []string{
	"--chat-template", "--generation-config", "--log-config-file", "--lora-modules", "--allowed-local-media-path",
	"--tool-parser-plugin", "--reasoning-parser-plugin", "--mm-encoder-fp8-scale-path",
}

// NamesFile reports whether a flag's value may be a path.
func (f Flag) NamesFile() bool {
	checkpoints := []string{"--tokenizer", "--hf-config-path", "--spec-model", "--download-dir", "--config"}
	return slices.Contains(fileFlags, f.Name) || slices.Contains(checkpoints, f.Name)
}

// A Loading is what a command line says about the files that the engine reads.
type Loading struct {
	Model Checkpoint
	Draft Checkpoint // zero where speculation needs no weights

	// Each of these has a Source only where the files come from elsewhere than the model.
	Tokenizer Checkpoint
	Config    Checkpoint

	DownloadDir string
	Format      string   // --load-format; empty for the default
	Ignored     []string // --ignore-patterns; nil for the default

	Named []NamedFile

	speculation map[string]any // all of --speculative-config
	dottedAs    string         // that flag as it is spelled, if it is given a key at a time
}

// LoadingOf returns what m's engines are asked to load.
func LoadingOf(m fleet.Model) Loading {
	if m.Speculative == "" {
		return ReadLoading(m.Source, m.Args, m.Dir)
	}
	return ReadLoading(m.Source, slices.Concat([]string{"--speculative-config", m.Speculative}, m.Args), m.Dir)
}

// LoadingIn returns what the command of one of m's engines asks it to load.
func LoadingIn(m fleet.Model, command fleet.Command) Loading {
	return ReadLoading(m.Source, FlagsIn(m, command), command.Dir)
}

// FlagsIn returns the words of such a command that follow `serve MODEL`.
func FlagsIn(m fleet.Model, command fleet.Command) []string {
	return command.Argv[min(len(m.Runtime.Command)+2, len(command.Argv)):]
}

// ReadLoading reads the words that follow `vllm serve SOURCE`. It passes over
// whatever ReadFlags or vLLM would refuse.
func ReadLoading(source string, words []string, dir string) Loading {
	l := Loading{Model: Checkpoint{Source: source}}
	flags, _ := scanFlags(words)
	if file, _ := flagFileName(flags); file != "" {
		inFile, _ := flagsInFile(file, dir)
		flags, l.Named = append(inFile, flags...), []NamedFile{{"--config", file}}
	}

	var whole, draft, method string
	texts := map[string]*string{
		"--revision": &l.Model.Revision, "--tokenizer": &l.Tokenizer.Source, "--tokenizer-revision": &l.Tokenizer.Revision,
		"--hf-config-path": &l.Config.Source, "--download-dir": &l.DownloadDir, "--load-format": &l.Format,
		"--speculative-config": &whole, "--spec-model": &draft, "--spec-method": &method,
	}
	dotted, named := map[string]any{}, map[string][]string{}
	for _, f := range flags {
		switch into := texts[f.Name]; {
		case f.Name == "--ignore-patterns":
			l.Ignored = f.Values
		case f.Name == "--speculative-config" && f.Key != "":
			l.dottedAs, _, _ = strings.Cut(f.Words[0], ".")
			dotted[f.Key] = strings.Trim(strings.Join(f.Values, " "), `"`)
		case slices.Contains(fileFlags, f.Name) && (f.Key == "" || f.Key == "path"):
			named[f.Name] = f.Values
		case into != nil:
			_ = f.text(into)
		}
	}
	for _, flag := range fileFlags {
		for _, value := range named[flag] {
			if flag == "--lora-modules" {
				value = adapterPath(value)
			}
			l.Named = append(l.Named, NamedFile{flag, value})
		}
	}
	if l.speculation = dotted; len(dotted) == 0 { // vLLM does not merge the two forms: the keys win
		decoder := json.NewDecoder(strings.NewReader(whole))
		decoder.UseNumber()
		_ = decoder.Decode(&l.speculation)
	}
	l.Draft = l.draft(draft, method)
	if l.Tokenizer.Source == source {
		l.Tokenizer.Source = ""
	}
	if l.Config.Source == source {
		l.Config.Source = ""
	}
	l.Tokenizer.Revision, l.Config.Revision = cmp.Or(l.Tokenizer.Revision, l.Model.Revision), l.Model.Revision
	return l
}

// adapterPath reads NAME=PATH, or the same in JSON.
func adapterPath(item string) string {
	var adapter struct{ Path string }
	if json.Unmarshal([]byte(item), &adapter) == nil {
		return adapter.Path
	}
	return item[strings.IndexByte(item, '=')+1:]
}

func (l Loading) draft(source, method string) Checkpoint {
	setting := func(key string) string {
		text, _ := l.speculation[key].(string)
		return text
	}
	source, method = cmp.Or(source, setting("model")), cmp.Or(method, setting("method"))

	// These take `model` for their own name, or for that of a Python class.
	weightless := []string{"ngram", "[ngram]", "ngram_gpu", "suffix", "custom_class", "extract_hidden_states"}
	if source == "" && method == "" || slices.Contains(weightless, source) || slices.Contains(weightless, method) {
		return Checkpoint{}
	}
	// A head that lies among the model's own weights is read from there, but not at the model's revision.
	return Checkpoint{cmp.Or(source, l.Model.Source), setting("revision")}
}

// Revisions are those to give an engine. An empty one leaves the choice as it is.
type Revisions struct{ Model, Draft, Tokenizer string }

// AtRevisions returns m with the flags that ask for the revisions.
func AtRevisions(m fleet.Model, at Revisions) fleet.Model {
	l := LoadingOf(m)
	m.Args = slices.Clone(m.Args)
	if at.Model != "" {
		m.Args, m.Flags.Revision = append(m.Args, "--revision", at.Model), at.Model
	}
	if at.Tokenizer != "" {
		m.Args = append(m.Args, "--tokenizer-revision", at.Tokenizer)
	}
	if at.Draft == "" {
		return m
	}
	speculation := map[string]any{}
	maps.Copy(speculation, l.speculation)
	speculation["revision"] = at.Draft
	whole, _ := json.Marshal(speculation) // it came from JSON
	switch {
	case l.dottedAs != "":
		m.Args = append(m.Args, l.dottedAs+".revision", at.Draft)
	case m.Speculative != "":
		m.Speculative = string(whole)
	default:
		m.Args = append(m.Args, "--speculative-config", string(whole)) // the last one counts
	}
	return m
}
