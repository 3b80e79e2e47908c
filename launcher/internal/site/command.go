package site

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"

	"launcherd/internal/engine/dynamo"
	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

// command returns that of the model's kind of engine. Any more ports are looked for from next.
func (h Host) command(m fleet.Model, p fleet.Placement, s vllm.Site, next int) (fleet.Command, error) {
	if m.Dynamo == nil {
		return vllm.Command(h.Revisions.Pin(m, h.Env(m)), p, s, h.Inherited), nil
	}
	site := dynamo.Site{Site: s, Stores: h.stores}
	if m.Role == fleet.Frontend {
		return dynamo.Command(m, p, site, h.Inherited), nil
	}
	var err error
	if dynamo.NeedsEventPort(m) {
		site.EventPort, err = h.freePorts(next, m.Parallel.Data)
	}
	if dynamo.NeedsTransferPort(m) && err == nil {
		// vLLM takes this port into the key of its compile cache, so a worker keeps it from one attempt to the next.
		own := sha256.Sum256([]byte(h.Records.WorkerDir(p.Worker)))
		site.TransferPort, err = h.freePorts(int(binary.BigEndian.Uint16(own[:])), m.Parallel.Data)
	}
	site.Namespace = dynamo.Namespace(m) // before the pin, which a first start may be without
	return dynamo.Command(h.Revisions.Pin(m, h.Env(m)), p, site, h.Inherited), err
}

// freePorts returns the first of so many free ports in a row.
func (h Host) freePorts(seed, count int) (int, error) {
	first, found := 0, 0
	for range portCount {
		port, err := h.freePort(seed)
		if err != nil {
			return 0, err
		}
		if port != first+found {
			first, found = port, 0
		}
		if seed, found = port+1, found+1; found == count {
			return first, nil
		}
	}
	return 0, errors.New("cannot find a free port for each data-parallel rank, all in a row")
}
