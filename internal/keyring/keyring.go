// Package keyring adds keys to a configuration and removes them. Each key that
// it makes is two files of its own, so it never edits what the operator wrote.
package keyring

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
	"github.com/gofrs/flock"

	"launcherd/internal/config"
)

// A Ring is the keys of the configuration whose main file has this absolute path.
type Ring string

// Settings is what a key's table says beside its file. It is checked as the configuration is.
type Settings struct {
	Priority       int      `toml:"priority,omitzero"`
	Models         []string `toml:"models"`
	MaxConcurrency int      `toml:"max_concurrency,omitzero"`
	TenantHeader   string   `toml:"tenant_header,omitempty"`
	Allow          []string `toml:"allow"`
}

// A Refusal is a change that cannot be made as it was asked for. Nothing has changed.
type Refusal string

func (r Refusal) Error() string { return string(r) }

func refuse(format string, args ...any) error { return Refusal(fmt.Sprintf(format, args...)) }

// SecretFile returns where Add puts a key's secret.
func (r Ring) SecretFile(name string) string { return filepath.Join(r.dir(), "keys", name) }

func (r Ring) tableFile(name string) string {
	return filepath.Join(r.dir(), "conf.d", "key-"+name+".toml")
}

func (r Ring) dir() string { return filepath.Dir(string(r)) }

// lock keeps two changes from each relying on what the other undoes.
func (r Ring) lock() (*flock.Flock, error) {
	lock := flock.New(string(r), flock.SetFlag(os.O_RDONLY))
	if err := lock.Lock(); errors.Is(err, fs.ErrNotExist) {
		return nil, refuse("there is no %s: make it first; it may be empty", r)
	} else if err != nil {
		return nil, fmt.Errorf("cannot lock the configuration: %w", err)
	}
	return lock, nil
}

// Add makes a key and returns its secret. It leaves nothing behind if the key
// brings a problem; those that the configuration already had do not count.
func (r Ring) Add(name string, s Settings) (secret string, err error) {
	if err := config.CheckKeyName(name); err != nil {
		return "", Refusal(err.Error())
	}
	lock, err := r.lock()
	if err != nil {
		return "", err
	}
	defer lock.Close()
	keys, before, err := config.ReadKeys(string(r))
	if err != nil {
		return "", err
	}
	if k, ok := find(keys, name); ok {
		return "", refuse("there is already a key %q, at %s: remove it first, or choose another name", name, k.Place())
	}
	table, err := tableText(name, s)
	if err != nil {
		return "", err
	}

	var made draft
	defer func() {
		if err != nil {
			err = errors.Join(err, made.undo())
		}
	}()
	secret = "sk-" + rand.Text()
	if err := made.write(r.SecretFile(name), []byte(secret+"\n"), 0o640, secretsMode()); err != nil {
		return "", err
	}
	if err := made.write(r.tableFile(name), table, 0o644, 0o755); err != nil {
		return "", err
	}
	if err := r.checkAdded(name, before); err != nil {
		return "", err
	}
	return secret, nil
}

func tableText(name string, s Settings) ([]byte, error) {
	settings, err := toml.Marshal(s)
	const format = "# Made by `launcherctl key add`. `launcherctl key remove` deletes it.\n[%s]\nfile = %q\n%s"
	return fmt.Appendf(nil, format, toml.Key{"keys", name}, "../keys/"+name, settings), err
}

func (r Ring) checkAdded(name string, before config.Problems) error {
	_, after, err := config.ReadKeys(string(r))
	if err != nil {
		return err
	}
	var faults []string
	for _, p := range after {
		if p.File == r.tableFile(name) { // which is about to go
			faults = append(faults, p.Message)
		} else if !slices.Contains(before, p) {
			faults = append(faults, p.String())
		}
	}
	if faults != nil {
		return refuse("cannot add key %q:\n%s", name, strings.Join(faults, "\n"))
	}
	return nil
}

// Remove deletes what Add made, however broken the key has become. It removes the last key only if forced.
func (r Ring) Remove(name string, force bool) error {
	lock, err := r.lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	keys, problems, err := config.ReadKeys(string(r))
	if err != nil {
		return err
	}
	k, ok := find(keys, name)
	switch {
	case !ok && problems != nil:
		return refuse("there is no key %q in what can be read of the configuration:\n%v", name, problems)
	case !ok:
		return refuse("there is no key %q: `launcherctl key list` shows those that there are", name)
	case k.File != r.tableFile(name) || !k.Alone:
		return refuse("key %q is written by hand: delete its table at %s, and run `launcherctl apply`", name, k.Place())
	case len(keys) == 1 && !force:
		return refuse("%q is the last key, and with none the gateway serves anyone who can reach it: add another first, or use --force", name)
	}
	if err := os.Remove(k.File); err != nil {
		return fmt.Errorf("cannot remove key %q: %w", name, err)
	}
	// The table may have been pointed at a secret that is kept elsewhere.
	if k.SecretFile == r.SecretFile(name) {
		if err := os.Remove(k.SecretFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("key %q has left the configuration, but its secret is still on disk, and a running launcherd accepts it until restarted: %w", name, err)
		}
	}
	return nil
}

func find(keys []config.Key, name string) (config.Key, bool) {
	if i := slices.IndexFunc(keys, func(k config.Key) bool { return k.Name == name }); i >= 0 {
		return keys[i], true
	}
	return config.Key{}, false
}
