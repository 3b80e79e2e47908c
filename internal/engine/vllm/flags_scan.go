package vllm

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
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

var (
	// As for argparse, a negative number is a value.
	flagWord = regexp.MustCompile(`^--?[A-Za-z]`)

	flagJoinedToValue = regexp.MustCompile(`^(--?[\w.-]+)\s`)
)

// ListFlags groups the words that follow `vllm serve MODEL` into flags.
func ListFlags(words []string) ([]Flag, error) {
	flags, errs := scanFlags(words)
	return flags, errors.Join(errs...)
}

// scanFlags groups words into flags. It needs no list of vLLM's flags, since a
// flag's values are whatever stands between it and the next.
func scanFlags(words []string) (flags []Flag, errs []error) {
	for len(words) > 0 {
		n := 1
		for n < len(words) && !flagWord.MatchString(words[n]) && words[n] != "--" {
			n++
		}
		group := words[:n:n]
		words = words[n:]

		switch joined := flagJoinedToValue.FindStringSubmatch(group[0]); {
		case joined != nil:
			errs = append(errs, fmt.Errorf("%s and its value are one word: make them two, or join them with =", joined[1]))
		case group[0] == "--":
			errs = append(errs, errors.New("a lone -- would hide the flags after it from vLLM: remove it"))
		case !flagWord.MatchString(group[0]):
			errs = append(errs, errors.New("the first word is not a flag: leave out the command and the model, and begin with a flag"))
		default:
			flags = append(flags, spellFlag(group))
		}
	}
	return flags, errs
}

func spellFlag(words []string) Flag {
	f := Flag{Values: words[1:], Words: words}
	name, value, joined := strings.Cut(words[0], "=")
	if !joined && len(name) > 2 && flagAliases[name[:2]] != "" { // a one-letter flag may touch its value
		name, value, joined = name[:2], name[2:], true
	}
	if joined {
		f.Values = slices.Concat([]string{value}, f.Values)
	}
	name, f.Key, _ = strings.Cut(name, ".")
	f.Name = longFlagName(strings.ReplaceAll(name, "_", "-"))
	return f
}

// longFlagName resolves aliases and abbreviations. The start of exactly one
// known flag is safe to take for it: if it also starts a flag that is not
// known here, vLLM refuses it as ambiguous.
func longFlagName(name string) string {
	spellings := slices.AppendSeq(slices.Collect(maps.Keys(flagReaders)), maps.Keys(flagAliases))
	if !slices.Contains(spellings, name) {
		begun := slices.DeleteFunc(spellings, func(s string) bool { return !strings.HasPrefix(s, name) })
		if len(begun) == 1 {
			name = begun[0]
		}
	}
	if long, ok := flagAliases[name]; ok {
		return long
	}
	return name
}
