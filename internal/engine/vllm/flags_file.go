package vllm

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxFlagFileBytes = 1 << 20

// flagFileName returns the file that --config names, or "".
func flagFileName(flags []Flag) (name string, err error) {
	for _, f := range flags {
		if f.Name != "--config" {
			continue
		}
		if name != "" {
			return "", errors.New("--config is given twice, and vLLM takes one file: merge them")
		}
		if err := f.text(&name); err != nil {
			return "", err
		}
		if ext := filepath.Ext(name); ext != ".yaml" && ext != ".yml" {
			return "", fmt.Errorf("--config must name a .yaml or .yml file, not %q", name)
		}
	}
	return name, nil
}

func (r *FlagReading) readFile(name, dir string) (errs []error) {
	flags, err := flagsInFile(name, dir)
	if err != nil {
		return []error{err}
	}
	for _, f := range flags {
		if f.Name == "--hf-token" && len(f.Values) > 0 {
			errs = append(errs, errors.New("vLLM would get hf-token as a flag, which it may log: remove it and set HF_TOKEN"))
		} else if err := r.read(f); err != nil {
			errs = append(errs, err)
		}
	}
	return errs
}

func flagsInFile(name, dir string) ([]Flag, error) {
	if !filepath.IsAbs(name) {
		name = filepath.Join(dir, name)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFlagFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFlagFileBytes {
		return nil, errors.New("the file is larger than 1 MiB: is it the right one?")
	}
	return FlagsInYAML(text)
}

func parseFlagFile(data []byte) (map[string]any, error) {
	var root yaml.Node
	var document any // decoding into a map would quote a stray value in its error
	err := yaml.Unmarshal(data, &root)
	if err == nil {
		for _, top := range root.Content {
			for _, node := range top.Content {
				if tag := node.ShortTag(); tag == "!!timestamp" || tag == "!!float" { // such as a revision, which must stay as it is written
					node.Tag = "!!str"
				}
			}
		}
		err = root.Decode(&document)
	}
	switch {
	case err == nil:
	case strings.Contains(err.Error(), "unknown anchor"): // which the parser quotes, though it may be a secret
		return nil, errors.New("a value begins with *, which YAML takes for a reference: put it in quotes")
	case bytes.Contains(data, []byte("\t")):
		return nil, fmt.Errorf("%w: indent with spaces, and not tabs", err)
	default:
		return nil, err
	}
	settings, ok := document.(map[string]any)
	if !ok {
		return nil, errors.New(`the file must hold lines such as "max-model-len: 8192"`)
	}
	return settings, nil
}

// oneWay are the switches that have no --no- form.
var oneWay = []string{"--disable-log-stats", "--aggregate-engine-logging", "--data-parallel-multi-port-external-lb", "--headless", "--grpc"}

// FlagsInYAML returns the flags that vLLM makes of the text of a --config file, less those with no value.
func FlagsInYAML(text []byte) (flags []Flag, err error) {
	settings, err := parseFlagFile(text)
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		name := "--" + strings.TrimPrefix(key, "--")
		values, given := flagFileValues(settings[key])
		if _, isList := settings[key].([]any); settings[key] == nil || !given && (isList || slices.Contains(oneWay, strings.ReplaceAll(name, "_", "-"))) {
			continue
		} else if !given { // it is false
			name = strings.Replace("--no-"+name[2:], "--no-no-", "--", 1)
		}
		flags = append(flags, spellFlag(append([]string{name}, values...)))
	}
	return flags, err
}

// flagFileValues returns the words that vLLM puts after a flag for its value in
// the file, and whether it gives the flag at all. Python's YAML takes yes and no for booleans.
func flagFileValues(value any) (words []string, given bool) {
	switch value := value.(type) {
	case nil:
		return []string{"None"}, true
	case []any:
		for _, item := range value {
			words = append(words, fmt.Sprint(item))
		}
		return words, len(words) > 0
	case map[string]any:
		text, _ := json.Marshal(value) // what JSON cannot hold is for vLLM to refuse
		return []string{string(text)}, true
	}
	switch word := fmt.Sprint(value); word {
	case "true", "yes", "Yes", "YES", "on", "On", "ON":
		return nil, true
	case "false", "no", "No", "NO", "off", "Off", "OFF":
		return nil, false
	default:
		return []string{word}, true
	}
}
