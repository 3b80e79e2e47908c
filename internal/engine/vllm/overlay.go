package vllm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"launcherd/internal/fleet"
)

const speculation = "--speculative-config"

// fixedFlags decide where a worker goes, what it answers to or what is known of it, so no overlay may have them.
var fixedFlags = []string{
	"--tensor-parallel-size", "--pipeline-parallel-size", "--data-parallel-size", "--data-parallel-size-local", "--prefill-context-parallel-size",
	"--served-model-name", "--lora-modules", "--hf-token", "--config", "--disable-log-stats",
}

// setting returns a name that the flags for one thing have in common.
func (f Flag) setting() string {
	if strings.HasPrefix(f.Name, "--spec-") {
		return speculation
	}
	return strings.Replace(f.Name, "--no-", "--", 1)
}

// MergeFlags returns under and then over, less the flags of under that over sets again. Both have been checked.
func MergeFlags(under, over []string) (words []string) {
	old, _ := scanFlags(under)
	flags, _ := scanFlags(over)
	for _, f := range old {
		if !slices.ContainsFunc(flags, func(o Flag) bool { return o.setting() == f.setting() }) {
			words = append(words, f.Words...)
		}
	}
	return append(words, over...)
}

// CheckOverlay returns what is wrong with flags that are to be laid over any model's.
func CheckOverlay(words []string) error {
	flags, _ := scanFlags(words)
	for _, f := range flags {
		if slices.Contains(fixedFlags, f.Name) {
			return fmt.Errorf("%s cannot be tuned: set it in the configuration", f.Name)
		}
	}
	_, errs := ReadFlags(words, "")
	return errors.Join(errs...)
}

// Overlaid returns m with an overlay's settings in place of its own.
func Overlaid(m fleet.Model, o fleet.Overlay) (fleet.Model, error) {
	if err := CheckOverlay(o.Flags); err != nil {
		return m, err
	}
	over, _ := scanFlags(o.Flags)
	if slices.ContainsFunc(over, func(f Flag) bool { return f.setting() == speculation }) {
		m.Speculative = ""
	}
	flags, _ := scanFlags(MergeFlags(m.Args, o.Flags))
	m.Args, m.Source = nil, cmp.Or(o.Source, m.Source)
	for _, f := range flags {
		if f.Name != speculation || !slices.Equal(f.Values, []string{"off"}) {
			m.Args = append(m.Args, f.Words...)
		}
	}
	reading, errs := ReadFlags(m.Args, m.Dir)
	m.Flags = reading.Flags
	m.Flags.Speculates = m.Flags.Speculates || m.Speculative != ""
	if m.Memory != (fleet.Share{}) && m.Flags.MemoryUtilization > 0 {
		errs = append(errs, errors.New("--gpu-memory-utilization cannot be tuned for a model that has the `memory` key"))
	}
	return m, errors.Join(errs...)
}
