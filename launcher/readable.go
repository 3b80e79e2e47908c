package launcher

import (
	"errors"

	"launcherd/internal/stored"
	"launcherd/launcher/internal/site"
)

// CanAdopt reports why New would fail on a state folder, or would end a worker
// for the format of its record. It only reads, so another launcher may be at work there.
func CanAdopt(stateDir string) error {
	if _, err := readStops(stateDir); err != nil {
		return err
	}
	records, err := site.NewHost(stateDir, nil, "").Records.All()
	for _, r := range records {
		_, spec := r.Spec()
		_, pids := r.PIDs()
		if other, ok := errors.AsType[stored.VersionError](errors.Join(spec, pids)); ok && r.Running() {
			return other
		}
	}
	return err
}
