package modelinfo

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"launcherd/internal/fleet"
)

var (
	// A repository may hold its weights several times over. vLLM loads the first of these that it finds.
	formats = []string{"consolidated*.safetensors", "*.safetensors", "*.bin", "*.pt"}

	trainingFile = regexp.MustCompile(`(training_args|optimizer|scheduler|scaler)\.(bin|pt)$`)
	shardName    = regexp.MustCompile(`-\d+-of-(\d+)\.`)
)

// weightsAmong adds up the files that vLLM would load. It returns zero rather than
// too little where shards are missing.
func weightsAmong(sizes map[string]int64) int64 {
	for _, format := range formats {
		var total int64
		files, shards := 0, 0
		for name, size := range sizes {
			if ok, _ := path.Match(format, name); !ok || trainingFile.MatchString(name) {
				continue
			}
			if size == 0 {
				return 0
			}
			if match := shardName.FindStringSubmatch(name); match != nil {
				of, _ := strconv.Atoi(match[1])
				shards = max(shards, of)
			}
			files, total = files+1, total+size
		}
		if files < shards {
			return 0
		}
		if files > 0 {
			return total
		}
	}
	return 0
}

// weightBytes returns the memory that the weights take once they are loaded as
// values of the given size, or zero if that cannot be told.
func (c checkpoint) weightBytes(flags fleet.Flags, valueBytes int) int64 {
	if c.config.has("quantization_config", "compression_config") {
		return c.weights // loaded as stored
	}

	// A checkpoint that does not name its dtype is taken to be in a 16-bit one.
	parameters := cmp.Or(float64(c.weights)/float64(dtypeBytes(c.config.word("dtype", "torch_dtype"))), c.config.denseParameters())

	switch method := strings.ToLower(flags.Quantization); {
	case method == "" || method == "none":
		return wholeBytes(parameters * float64(valueBytes))
	case strings.Contains(method, "fp8"): // a byte a parameter, but for the embeddings
		return wholeBytes(parameters + min(parameters, c.config.embeddingParameters())*float64(valueBytes-1))
	}
	return 0
}

// dtypeBytes is 2 for "auto" and no dtype too: left to itself, vLLM casts even
// float32 checkpoints down.
func dtypeBytes(dtype string) int {
	if slices.Contains([]string{"float32", "float"}, strings.ToLower(dtype)) {
		return 4
	}
	return 2
}

// wholeBytes takes a size that no model has, a petabyte or more, for unknown.
func wholeBytes(size float64) int64 {
	if size < 0 || size >= 1e15 {
		return 0
	}
	return int64(size)
}
