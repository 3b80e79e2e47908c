package fleet

import (
	"cmp"
	"strconv"
	"strings"
	"time"
)

// A WorkerID names one replica of a model. It outlasts restarts.
type WorkerID struct {
	Model   string `json:"model"`
	Replica int    `json:"replica"`
}

func (id WorkerID) String() string { return id.Model + "/" + strconv.Itoa(id.Replica) }

// ParseWorkerID is the inverse of String. A model's name may hold slashes.
func ParseWorkerID(text string) WorkerID {
	slash := strings.LastIndexByte(text, '/')
	replica, _ := strconv.Atoi(text[slash+1:])
	return WorkerID{Model: text[:max(0, slash)], Replica: replica}
}

// Compare orders workers by model, then by replica.
func (id WorkerID) Compare(other WorkerID) int {
	return cmp.Or(cmp.Compare(id.Model, other.Model), cmp.Compare(id.Replica, other.Replica))
}

// An Attempt is one run of a worker's engine. Numbers start at one.
type Attempt struct {
	Worker WorkerID `json:"worker"`
	Number int      `json:"number"`
}

// A Placement is where a worker runs.
type Placement struct {
	Worker  WorkerID `json:"worker"`
	Devices []int    `json:"devices"` // in rank order; none on a CPU
	Tensor  int      `json:"tensor_parallel"`

	// Memory is the fraction of each device's total that the engine must be told
	// to keep to. Zero leaves that to the operator's flag or the engine's default.
	Memory float64 `json:"memory_share,omitempty"`

	// Others is how many bytes other programs used on each of Devices when the worker
	// was placed, or nil if none did. Afterwards their use cannot be told from ours.
	Others []int64 `json:"others_bytes,omitempty"`

	Pool Pool `json:"pool,omitempty"`
	// MostLen is the context of a Short worker. For one in no pool, it is the value of VLLM_TPU_MOST_MODEL_LEN.
	MostLen int `json:"most_model_len,omitempty"`

	Why string `json:"why"` // for the operator: what made this the best group
}

// An Exit is how an engine ended.
type Exit struct {
	At       time.Time `json:"at"`
	Code     int       `json:"code"`                // meaningless where Signal is set
	Signal   int       `json:"signal,omitempty"`    // the signal that killed it
	OOMKills int       `json:"oom_kills,omitempty"` // kills by the kernel for lack of memory while it ran

	SharedMemory SharedMemory `json:"shared_memory,omitzero"`
}

// SharedMemory is what became of the bytes that an engine left in /dev/shm.
type SharedMemory struct {
	Freed int64 `json:"freed"`
	Left  int64 `json:"left"` // in files that are still in use, or only look like its own
}

// A Diagnosis explains why an engine ended.
type Diagnosis struct {
	Reason    string `json:"reason"`         // one sentence, with the setting to change
	Line      string `json:"line,omitempty"` // the engine's own words
	Permanent bool   `json:"permanent"`      // starting it again as it is cannot help
}

// A StartFailure is the attempt that made a change fail.
type StartFailure struct {
	Attempt Attempt `json:"attempt"`
	Diagnosis
}

func (f *StartFailure) Error() string {
	return f.Attempt.Worker.String() + " failed to start: " + f.Reason
}
