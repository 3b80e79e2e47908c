package vllm

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"launcherd/internal/fleet"
)

// MaxParallelSize bounds each of a worker's parallel sizes.
const MaxParallelSize = 1024

// text reads a flag's one value. vLLM takes None for a flag left unset.
func (f Flag) text(into *string) error {
	switch {
	case len(f.Values) == 0:
		return fmt.Errorf("%s needs a value after it", f.Name)
	case len(f.Values) > 1:
		return fmt.Errorf("%s takes one value and is followed by %d: quote a value with spaces, or remove the stray word", f.Name, len(f.Values))
	case f.Values[0] == "None":
		*into = ""
	default:
		*into = f.Values[0]
	}
	return nil
}

// readFlagNumber reads a flag's one value with parse, and holds it within bounds.
func readFlagNumber[N int | int64 | float64](f Flag, into *N, parse func(string) (float64, error), least, most float64, want string) error {
	var text string
	if err := f.text(&text); err != nil || text == "" {
		*into = 0
		return err
	}
	n, err := parse(strings.TrimSpace(text))
	if inBounds := n >= least && n <= most; err != nil || !inBounds {
		return fmt.Errorf("%s must be %s, not %q", f.Name, want, text)
	}
	*into = N(n)
	return nil
}

func (f Flag) size(into *int) error {
	return readFlagNumber(f, into, parseFlagInteger, 1, MaxParallelSize, fmt.Sprintf("a whole number from 1 to %d", MaxParallelSize))
}

func (f Flag) count(into *int) error {
	return readFlagNumber(f, into, parseFlagInteger, 1, math.MaxInt32, "a whole number above 0")
}

func (f Flag) contextLength(into *fleet.Flags) error {
	into.FitsModelLen = len(f.Values) == 1 && (f.Values[0] == "-1" || strings.EqualFold(f.Values[0], "auto"))
	if into.FitsModelLen {
		into.MaxModelLen = 0
		return nil
	}
	return readFlagNumber(f, &into.MaxModelLen, parseFlagSuffixed, 1, math.MaxInt32, "a number of tokens such as 8192, 32k or 32K, or auto")
}

func (f Flag) bytes(into *int64) error {
	return readFlagNumber(f, into, parseFlagSuffixed, 0, 1<<53, "a number of bytes such as 500000000, 1.5g or 4G")
}

func (f Flag) fraction(into *float64) error {
	return readFlagNumber(f, into, parseFlagFloat, math.SmallestNonzeroFloat64, 1, "above 0 and at most 1, such as 0.9")
}

func (f Flag) gibibytes(into *int64) error {
	var gib float64
	err := readFlagNumber(f, &gib, parseFlagFloat, 0, 1<<20, "a number of GiB such as 10")
	*into = int64(gib * (1 << 30))
	return err
}

func parseFlagFloat(text string) (float64, error) { return strconv.ParseFloat(text, 64) }

// parseFlagInteger reads an integer as Python does, with any underscores.
func parseFlagInteger(text string) (float64, error) {
	n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
	return float64(n), err
}

var suffixedFlagNumber = regexp.MustCompile(`^(\d+(\.\d+)?[kmgt]|\d+[KMGT])$`)

// parseFlagSuffixed also reads vLLM's suffixes, by which 32k is 32,000 and 32K is 32,768.
func parseFlagSuffixed(text string) (float64, error) {
	if !suffixedFlagNumber.MatchString(text) {
		return parseFlagInteger(text)
	}
	number, suffix := text[:len(text)-1], text[len(text)-1:]
	unit := math.Pow(1000, float64(1+strings.Index("kmgt", suffix)))
	if i := strings.Index("KMGT", suffix); i >= 0 {
		unit = math.Pow(1024, float64(1+i))
	}
	n, err := parseFlagFloat(number)
	return math.Trunc(n * unit), err
}

// adapters reads the names in --lora-modules, telling its two forms apart as vLLM does.
func (f Flag) adapters(into *[]string) error {
	if f.Key != "" { // one adapter, a key at a time
		if f.Key == "name" {
			*into = f.Values
		}
		return nil
	}
	*into = nil
	for _, item := range f.Values {
		if item == "" {
			continue
		}
		var adapter struct{ Name string }
		if name, _, ok := strings.Cut(item, "="); ok && !strings.Contains(item, ",") {
			adapter.Name = name
		} else if json.Unmarshal([]byte(item), &adapter) != nil {
			adapter.Name = ""
		}
		if adapter.Name == "" {
			return errors.New(`--lora-modules takes each adapter as NAME=PATH or as '{"name": "NAME", "path": "PATH"}'`)
		}
		*into = append(*into, adapter.Name)
	}
	return nil
}
