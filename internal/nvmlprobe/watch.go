package nvmlprobe

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"sync/atomic"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"launcherd/internal/fleet"
)

// beatMillis is the longest that a watcher whose driver answers stays silent.
const beatMillis = 1000

// Watch writes each Xid of the GPUs with the given indexes as a line of JSON,
// until in ends. It writes an empty one as soon as it listens, and whenever a
// second passes without any. If none of the GPUs can report Xids, it returns at once.
//
// It opens no other GPU, since one that is open cannot be reset.
func Watch(indexes []string, in io.Reader, out io.Writer) error {
	if ret := nvml.Init(); ret != nvml.SUCCESS {
		return explain(ret)
	}
	if !has("nvmlEventSetCreate") || !has("nvmlDeviceRegisterEvents") || !has("nvmlEventSetWait") && !has("nvmlEventSetWait_v2") {
		return nil
	}
	set, ret := nvml.EventSetCreate()
	if ret == nvml.ERROR_NOT_SUPPORTED {
		return nil
	} else if ret != nvml.SUCCESS {
		return explain(ret)
	}
	uuids, err := register(set, indexes)
	if err != nil || len(uuids) == 0 {
		return err
	}

	var dismissed atomic.Bool
	go func() {
		_, _ = io.Copy(io.Discard, in)
		dismissed.Store(true)
	}()
	for xid, lines := (fleet.Xid{}), json.NewEncoder(out); ; {
		if err := lines.Encode(xid); err != nil || dismissed.Load() {
			return err
		}
		switch event, ret := set.Wait(beatMillis); ret {
		case nvml.SUCCESS:
			xid = fleet.Xid{UUID: uuids[event.Device], Code: int(event.EventData)}
		case nvml.ERROR_TIMEOUT:
			xid = fleet.Xid{}
		default:
			return explain(ret)
		}
	}
}

// register returns the UUIDs of the cards that it has added to set. They are
// read beforehand, because a card that has just failed may never answer.
func register(set nvml.EventSet, indexes []string) (map[nvml.Device]string, error) {
	uuids := map[nvml.Device]string{}
	for _, word := range indexes {
		index, err := strconv.Atoi(word)
		if err != nil {
			return nil, fmt.Errorf("%q is not the index of a GPU", word)
		}
		var uuid string
		d, ret := nvml.DeviceGetHandleByIndex(index)
		if ret == nvml.SUCCESS {
			uuid, ret = d.GetUUID()
		}
		if ret == nvml.SUCCESS {
			ret = d.RegisterEvents(nvml.EventTypeXidCriticalError, set)
		}
		switch ret {
		case nvml.SUCCESS:
			uuids[d] = uuid
		case nvml.ERROR_NOT_SUPPORTED, nvml.ERROR_GPU_IS_LOST: // the probe finds a lost one
		default:
			return nil, fmt.Errorf("GPU %d: %w", index, explain(ret))
		}
	}
	return uuids, nil
}
