package vllm

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"
)

const maxFlagFileBytes = 1 << 20

// flagFileName returns the file that --config names, or "".
func flagFileName(flags []writtenFlag) (name string, err error) {
	for _, f := range flags {
		if f.name != "--config" {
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
		if f.name == "--hf-token" && len(f.values) > 0 {
			errs = append(errs, errors.New("vLLM would get hf-token as a flag, which it may log: remove it and set HF_TOKEN"))
		} else if err := r.read(f); err != nil {
			errs = append(errs, err)
		}
	}
	return errs
}

func flagsInFile(name, dir string) (flags []writtenFlag, err error) {
	if !filepath.IsAbs(name) {
		name = filepath.Join(dir, name)
	}
	settings, err := loadFlagFile(name)
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if values, given := flagFileValues(settings[key]); given {
			flags = append(flags, spellFlag(append([]string{"--" + key}, values...)))
		}
	}
	return flags, err
}

func loadFlagFile(path string) (map[string]any, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFlagFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFlagFileBytes {
		return nil, errors.New("the file is larger than 1 MiB: is it the right one?")
	}
	return parseFlagFile(data)
}

func parseFlagFile(data []byte) (map[string]any, error) {
	var document any // decoding into a map would quote a stray value in its error
	if err := yaml.Unmarshal(data, &document); err != nil {
		return nil, err
	}
	settings, ok := document.(map[string]any)
	if !ok {
		return nil, errors.New(`the file must hold lines such as "max-model-len: 8192"`)
	}
	return settings, nil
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
