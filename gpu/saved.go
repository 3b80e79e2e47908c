package gpu

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"launcherd/internal/fleet"
)

// A savedDevice tells an absent field from a zero one, so that a file written by
// hand can leave out what it does not care about.
type savedDevice struct {
	fleet.Device
	Index *int   `json:"index"`      // absent: its place in the list
	Free  *int64 `json:"free_bytes"` // absent: all of it
	NUMA  *int   `json:"numa"`       // absent: unknown
}

func (s savedDevice) device(place int) fleet.Device {
	d := s.Device
	d.Index = *cmp.Or(s.Index, &place)
	d.Free = *cmp.Or(s.Free, &d.Memory)
	d.NUMA = *cmp.Or(s.NUMA, new(fleet.UnknownNUMA))
	d.Health, d.Readings = fleet.Health{}, nil
	if d.Hold.Passing || d.Hold.Kind != "" {
		d.Hold = fleet.Hold{}
	}
	if d.Links == nil {
		d.Links = map[int]fleet.Link{}
	}
	return d
}

// parseSaved reads the JSON form of an inventory, and ignores fields that it does not know.
func parseSaved(text []byte) (fleet.Inventory, error) {
	var saved struct {
		fleet.Inventory
		Devices []savedDevice `json:"devices"`
	}
	saved.Version, saved.Kind = fleet.InventoryVersion, fleet.GPU
	err := json.Unmarshal(text, &saved)
	if saved.Version != fleet.InventoryVersion { // before err, which another version would explain
		return fleet.Inventory{}, fmt.Errorf("it has version %d, and this launcherd reads version %d; %s",
			saved.Version, fleet.InventoryVersion, howToSave)
	}
	if err != nil {
		return fleet.Inventory{}, withLine(err, text)
	}

	inv := saved.Inventory
	inv.Kind = fleet.Kind(strings.ToLower(strings.TrimSpace(string(inv.Kind))))
	inv.Devices = make([]fleet.Device, len(saved.Devices))
	for i, s := range saved.Devices {
		inv.Devices[i] = s.device(i)
	}
	slices.SortStableFunc(inv.Devices, func(a, b fleet.Device) int { return cmp.Compare(a.Index, b.Index) })
	if err := validate(inv); err != nil {
		return fleet.Inventory{}, err
	}
	return inv, mirrorLinks(inv)
}

var jsonKinds = map[reflect.Kind]string{
	reflect.String: "text in quotes", reflect.Bool: "true or false", reflect.Float64: "a number",
	reflect.Slice: "a list", reflect.Map: "an object", reflect.Struct: "an object",
}

// withLine turns the byte offset of a JSON error into a line.
func withLine(err error, text []byte) error {
	line := func(offset int64) int { return 1 + bytes.Count(text[:offset], []byte("\n")) }
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d: it is not valid JSON: %w", line(syntax.Offset), err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Type == reflect.TypeFor[fleet.Link]() {
			return fmt.Errorf(`line %d: a link is text in quotes, such as "NV4"`, line(wrong.Offset))
		}
		key := wrong.Field[strings.LastIndexByte(wrong.Field, '.')+1:]
		return fmt.Errorf("line %d: %q has a JSON %s where %s belongs", line(wrong.Offset), key, wrong.Value, cmp.Or(jsonKinds[wrong.Type.Kind()], "a whole number"))
	}
	return err
}

func validate(inv fleet.Inventory) error {
	switch n := len(inv.Devices); {
	case inv.Kind != fleet.GPU && inv.Kind != fleet.TPU && inv.Kind != fleet.CPU:
		return fmt.Errorf("its kind is %q: expected %q, %q or %q", inv.Kind, fleet.GPU, fleet.TPU, fleet.CPU)
	case inv.Kind != fleet.CPU && n == 0:
		return fmt.Errorf("it lists no devices; %s", howToSave)
	case inv.Kind == fleet.CPU && n > 0:
		return fmt.Errorf("its kind is %q, yet it lists devices: make it %q", fleet.CPU, fleet.GPU)
	case n > maxDevices:
		return fmt.Errorf("it lists %d devices, and the limit is %d", n, maxDevices)
	}
	for i, d := range inv.Devices {
		switch {
		case d.Index < 0:
			return fmt.Errorf("a device has the index %d: indexes start at 0", d.Index)
		case i > 0 && d.Index == inv.Devices[i-1].Index:
			return fmt.Errorf("two devices have the index %d", d.Index)
		case d.Memory < 0 || d.Free < 0 || d.Free > d.Memory:
			return fmt.Errorf("GPU %d has free_bytes %d and memory_bytes %d: the first must be from 0 to the second", d.Index, d.Free, d.Memory)
		case d.NUMA < fleet.UnknownNUMA:
			return fmt.Errorf("GPU %d has the NUMA node %d: nodes start at 0, and %d means unknown", d.Index, d.NUMA, fleet.UnknownNUMA)
		}
	}
	return nil
}

// mirrorLinks gives each link that is written at one end to the other end too.
func mirrorLinks(inv fleet.Inventory) error {
	for _, d := range inv.Devices {
		for _, index := range slices.Sorted(maps.Keys(d.Links)) {
			peer, ok := inv.Device(index)
			if !ok || index == d.Index {
				return fmt.Errorf("GPU %d has a link to %d, which is not another of the devices", d.Index, index)
			}
			if back, ok := peer.Links[d.Index]; ok && back != d.Links[index] {
				return fmt.Errorf("the link between GPUs %d and %d is %s at one end and %s at the other", d.Index, index, d.Links[index], back)
			}
			peer.Links[d.Index] = d.Links[index]
		}
	}
	return nil
}
