package fleet

import (
	"cmp"
	"encoding/json"
	"time"
)

// Values that leave a count to placement.
const (
	Fill = -1 // Model.Replicas: as many as the devices allow
	Auto = -1 // Parallel.Tensor: the smallest size that fits
)

// A Model is one name that the node serves, checked and with every default filled in.
type Model struct {
	Name string

	// What its engines are started with. A new setting here or in the next group belongs in plan.Digest too.
	Source      string // a hub repository or an absolute path
	Runtime     Runtime
	Dir         string   // where relative paths in Args start
	Args        []string // the operator's engine flags, as written, less secrets and served names
	Flags       Flags    // what Args say
	Env         Env      // the runtime's, overlaid with the model's
	Speculative string   // JSON for --speculative-config; empty if unset or already in Args
	Dynamo      *Dynamo  // nil unless the runtime is Dynamo
	Role        Role     // of its workers, once it is one of Parts

	// Where they run.
	Parallel Parallel
	Rank     Rank
	Devices  []int // only these, in the operator's order; nil for any
	Memory   Share // of each device; zero for a model that does not ask to share
	Split    Split

	// How many run, and when.
	Replicas     int           // or Fill
	OnDemand     bool          // it runs only while it is asked for
	IdleTimeout  time.Duration // after which such a model is unloaded
	StallTimeout time.Duration

	// How its requests are treated.
	Aliases  []string
	Stages   []Stage
	Limits   Limits
	Plugin   string // the name of the one that chooses its workers; empty for none
	Adapting Adapting
}

// Slots returns how many sequences one worker runs at once, or zero if its flags leave that to the engine.
func (m Model) Slots() int {
	return cmp.Or(m.Flags.MaxActiveSeqs, m.Flags.MaxNumSeqs) * m.Parallel.Data
}

// A Stage is a set of body fields, served as the model "MODEL:NAME".
type Stage struct {
	Name string

	// Each is a JSON object, or nil. A caller's value wins over one in Defaults
	// and loses to one in Forced. Objects are merged member by member.
	Defaults, Forced json.RawMessage
}

// Parallel is how one worker spreads over devices. Each size is at least one,
// except that Tensor may be Auto.
type Parallel struct {
	Tensor, Pipeline, Data, Context int

	Nodes int // that share the devices evenly; zero for one
}

// Devices returns how many devices a worker takes on a node, at the given tensor-parallel size.
func (p Parallel) Devices(tensor int) int {
	return tensor * p.Pipeline * p.Data * p.Context / max(1, p.Nodes)
}

// A Share is an amount of a device's memory, given either in bytes or as a fraction.
type Share struct {
	Bytes    int64
	Fraction float64
}

// Flags is what launcherd has to know of the engine flags that an operator
// wrote, in any spelling. A zero field means that the flag is absent.
type Flags struct {
	TensorParallel    int
	MaxNumSeqs        int
	MaxActiveSeqs     int
	MaxModelLen       int
	FitsModelLen      bool // --max-model-len is "auto": the engine takes the longest context that fits
	MemoryUtilization float64
	KVCacheBytes      int64
	CPUOffloadBytes   int64
	Dtype             string
	KVCacheDtype      string
	Quantization      string
	Revision          string
	DownloadDir       string
	OverridesConfig   bool     // the model's own config.json is not the last word
	LoRAs             []string // the adapters' served names
	Speculates        bool     // also true where Model.Speculative is set
	SetsAccessLog     bool     // the operator has set the access log's flags
}

// A Shape is what a model's files say about its size. A zero field means unknown.
type Shape struct {
	Heads, KVHeads int
	Layers         int
	HeadDim        int
	LatentDim      int   // values cached per layer and token by latent attention, whole on every rank
	ValueBytes     int   // the size of one cached value in the model's own dtype
	WeightBytes    int64 // as they will be loaded
	MaxLen         int   // the longest context
	LongRoPE       bool  // it may be asked for more than MaxLen
	PartialKV      bool  // sliding windows or state-space layers: the cache is smaller than the formula says
	Encoder        bool  // keeps no KV cache at all
}
