package gpu

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"launcherd/internal/fleet"
)

// The limits of a saved topology.
const (
	maxFileBytes = 4 << 20
	maxDevices   = 64
)

const howToSave = `save the whole output of "nvidia-smi topo -m" or of "launcherctl devices --json"`

var (
	jsonStart = regexp.MustCompile(`(?m)^[ \t]*\{[\s"}]`)
	lineEnds  = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\x00", "")
)

// ReadTopology reads a saved description of a node: the table that
// "nvidia-smi topo -m" prints or the JSON of "launcherctl devices --json", as it is
// or pasted among other text. The file may hold up to 4 MiB and 64 devices.
//
// A table gives only links and NUMA nodes. JSON also gives memory, and what it
// says is in use stays in use: free memory, processes and lasting holds are kept,
// since that is how an operator describes a busy card. Passing holds, cordons, leases,
// quarantines, health and readings are dropped, because in a file they would never end.
func ReadTopology(path string) (fleet.Inventory, error) {
	file, err := os.Open(path)
	if err != nil {
		return fleet.Inventory{}, fmt.Errorf("cannot read the topology: %w", err)
	}
	defer file.Close()

	inv, err := parseTopology(file)
	if err != nil {
		return fleet.Inventory{}, fmt.Errorf("cannot read the topology in %s: %w", path, err)
	}
	inv.Saved = true
	return inv, nil
}

func parseTopology(r io.Reader) (fleet.Inventory, error) {
	decoded := transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	raw, err := io.ReadAll(io.LimitReader(decoded, maxFileBytes+1))
	switch {
	case err != nil:
		return fleet.Inventory{}, err
	case len(raw) > maxFileBytes:
		return fleet.Inventory{}, fmt.Errorf("it is larger than %d MiB; %s", maxFileBytes>>20, howToSave)
	}
	text := lineEnds.Replace(string(raw))
	if object, found := findJSON(text); found {
		return parseSaved([]byte(object))
	}
	return parseMatrix(text)
}

// findJSON returns a saved inventory without the prompts, titles or fences around it. Its lines keep their numbers.
func findJSON(text string) (object string, found bool) {
	start := jsonStart.FindStringIndex(text)
	if start == nil {
		return "", false
	}
	before, object := text[:start[0]], text[start[0]:]
	if end := strings.LastIndexByte(object, '}'); end >= 0 {
		object = object[:end+1]
	}
	return strings.Repeat("\n", strings.Count(before, "\n")) + object, strings.TrimSpace(before) == "" || strings.Contains(object, `"devices"`)
}
