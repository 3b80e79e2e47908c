package health

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"launcherd/internal/fleet"
	"launcherd/internal/stored"
)

const version = 1

// A file is the stored ledger, with the boot in which it was written.
type file struct {
	Boot  string `json:"boot_id"`
	Holds ledger `json:"holds"`
}

func pathIn(stateDir string) string { return filepath.Join(stateDir, "health.json") }

// bootID is empty where /proc hides it, and then only `uncordon` lifts a quarantine.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// load returns the stored entries that are in force, and those that a reboot has ended.
func load(stateDir string) (kept, lifted ledger, err error) {
	f, err := stored.Read[file](pathIn(stateDir), version)
	switch boot := bootID(); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil, nil
	case err != nil:
		return nil, nil, err
	case f.Boot == boot || f.Boot == "" || boot == "":
		return f.Holds, nil, nil
	}
	kept, lifted = f.Holds.afterReboot()
	return kept, lifted, nil
}

func store(stateDir string, l ledger) error {
	return stored.Write(pathIn(stateDir), version, file{bootID(), l})
}

// Stored returns what a daemon on the state folder would lay over an inventory.
// Even with an error it is usable, and then holds only the faults that it is shown.
func Stored(stateDir string) (hold func(fleet.Inventory) fleet.Inventory, err error) {
	l, _, err := load(stateDir)
	return func(inv fleet.Inventory) fleet.Inventory { return l.withFaults(inv).overlay(inv) }, err
}
