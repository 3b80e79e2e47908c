package modelinfo

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileBytes bounds every file and reply that is read. Only the weight index of
// a huge mixture of experts comes near it, and the files' names can stand in for that.
const maxFileBytes = 16 << 20

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readText(file)
}

func readText(r io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("it is larger than %d MiB", maxFileBytes>>20)
	}
	return text, err
}

func readConfig(dir string) (config, error) {
	path := filepath.Join(dir, "config.json")
	text, err := readFile(path)
	if err != nil {
		return nil, err
	}
	c, err := parseConfig(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// weightsIn returns the size of the weights that belong in a folder, or zero if
// some are missing and nothing there tells their size.
func weightsIn(dir string) int64 {
	if size, _, ok := indexedWeights(dir); ok {
		return size
	}
	return weightsAmong(sizesIn(dir))
}

// hasWeights reports whether a folder holds a whole set of weights.
func hasWeights(dir string) bool {
	sizes := sizesIn(dir)
	if _, whole, ok := indexedWeights(dir); ok && sizes["consolidated.safetensors"] == 0 && sizes["consolidated.safetensors.index.json"] == 0 {
		return whole
	}
	return weightsAmong(sizes) > 0
}

func sizesIn(dir string) map[string]int64 {
	entries, _ := os.ReadDir(dir)
	sizes := map[string]int64{}
	for _, entry := range entries {
		sizes[entry.Name()] = fileSize(dir, entry.Name())
	}
	return sizes
}

// indexedWeights goes by the index of a sharded checkpoint, which names the files
// that count and, while some are still to come, knows their total.
func indexedWeights(dir string) (size int64, whole, ok bool) {
	var index struct {
		Metadata struct {
			TotalSize float64 `json:"total_size"`
		} `json:"metadata"`
		Files map[string]string `json:"weight_map"` // by tensor
	}
	text, err := readFile(filepath.Join(dir, "model.safetensors.index.json"))
	if err != nil || json.Unmarshal(text, &index) != nil || len(index.Files) == 0 {
		return 0, false, false
	}

	counted := map[string]bool{}
	for _, name := range index.Files {
		if counted[name] {
			continue
		}
		counted[name] = true
		n := fileSize(dir, name)
		if n == 0 {
			return wholeBytes(index.Metadata.TotalSize), false, true
		}
		size += n
	}
	return size, true, true
}

// fileSize follows links, of which a cache's snapshot is made. It is zero for a file that is not there.
func fileSize(dir, name string) int64 {
	info, err := os.Stat(filepath.Join(dir, name))
	if err != nil {
		return 0
	}
	return info.Size()
}
