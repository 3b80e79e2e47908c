package vllm

import (
	"errors"
	"maps"
	"slices"
	"strings"
)

// A Flag is one of the flags of `vllm serve`, with the words that follow it.
type Flag struct {
	Name   string // the long spelling, if launcherd knows the flag
	Key    string // the one key of its JSON that it sets, as in --speculative-config.method
	Values []string
	Words  []string // as written
}

func (f writtenFlag) public() Flag { return Flag{f.name, f.key, f.values, f.words} }

// ListFlags groups the words that follow `vllm serve MODEL` into flags.
func ListFlags(words []string) (flags []Flag, err error) {
	written, errs := scanFlags(words)
	for _, f := range written {
		flags = append(flags, f.public())
	}
	return flags, errors.Join(errs...)
}

// NamesFile reports whether a flag's value may be a path.
func (f Flag) NamesFile() bool {
	checkpoints := []string{"--tokenizer", "--hf-config-path", "--spec-model", "--download-dir", "--config"}
	return slices.Contains(fileFlags, f.Name) || slices.Contains(checkpoints, f.Name)
}

// oneWay are the switches that have no --no- form.
var oneWay = []string{"--disable-log-stats", "--aggregate-engine-logging", "--data-parallel-multi-port-external-lb", "--headless", "--grpc"}

// FlagsInYAML returns the flags that vLLM makes of the text of a --config file.
func FlagsInYAML(text []byte) (flags []Flag, err error) {
	settings, err := parseFlagFile(text)
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		name := "--" + strings.TrimPrefix(key, "--")
		values, given := flagFileValues(settings[key])
		if _, isList := settings[key].([]any); !given && (isList || slices.Contains(oneWay, strings.ReplaceAll(name, "_", "-"))) {
			continue
		} else if !given { // it is false
			name = strings.Replace("--no-"+name[2:], "--no-no-", "--", 1)
		}
		flags = append(flags, spellFlag(append([]string{name}, values...)).public())
	}
	return flags, err
}
