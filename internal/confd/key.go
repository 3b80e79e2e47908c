package confd

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"launcherd/internal/config"
)

// KeySettings is what a key's table says beside its file. It is checked as the configuration is.
type KeySettings struct {
	Priority       int      `toml:"priority,omitzero"`
	Models         []string `toml:"models"`
	MaxConcurrency int      `toml:"max_concurrency,omitzero"`
	TenantHeader   string   `toml:"tenant_header,omitempty"`
	Allow          []string `toml:"allow"`
}

// SecretFile returns where AddKey puts a key's secret.
func (m Main) SecretFile(name string) string { return m.beside("keys", name) }

func (m Main) keyFile(name string) string {
	return m.beside("conf.d", "key-"+name+".toml")
}

// AddKey makes a key and returns its secret. It leaves nothing behind if the key
// brings a problem; those that the configuration already had do not count.
func (m Main) AddKey(name string, s KeySettings) (secret string, err error) {
	if err := config.CheckKeyName(name); err != nil {
		return "", Refusal(err.Error())
	}
	lock, err := m.lock()
	if err != nil {
		return "", err
	}
	defer lock.Close()
	keys, before, err := config.ReadKeys(string(m))
	if err != nil {
		return "", err
	}
	if k, ok := find(keys, name); ok {
		return "", refuse("there is already a key %q, at %s: remove it first, or choose another name", name, k.Place())
	}
	table, err := keyText(name, s)
	if err != nil {
		return "", err
	}

	var made draft
	defer made.undoIf(&err)
	secret = "sk-" + rand.Text()
	if err := made.write(newFile{path: m.SecretFile(name), text: secret + "\n", mode: 0o640, folderMode: secretsMode()}); err != nil {
		return "", err
	}
	if err := made.write(newFile{path: m.keyFile(name), text: table, mode: 0o644, folderMode: 0o755}); err != nil {
		return "", err
	}
	if err := m.checkAdded(name, before); err != nil {
		return "", err
	}
	return secret, nil
}

func keyText(name string, s KeySettings) (string, error) {
	settings, err := toml.Marshal(s)
	const format = "# Made by `launcherctl key add`. `launcherctl key remove` deletes it.\n[%s]\nfile = %q\n%s"
	return fmt.Sprintf(format, toml.Key{"keys", name}, "../keys/"+name, settings), err
}

func (m Main) checkAdded(name string, before config.Problems) error {
	_, after, err := config.ReadKeys(string(m))
	if err != nil {
		return err
	}
	if faults := brought(before, after, m.keyFile(name)); faults != nil {
		return refuse("cannot add key %q:\n%s", name, strings.Join(faults, "\n"))
	}
	return nil
}

// RemoveKey deletes what AddKey made, however broken the key has become. It removes the last key only if forced.
func (m Main) RemoveKey(name string, force bool) error {
	lock, err := m.lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	keys, problems, err := config.ReadKeys(string(m))
	if err != nil {
		return err
	}
	k, ok := find(keys, name)
	switch {
	case !ok && problems != nil:
		return refuse("there is no key %q in what can be read of the configuration:\n%v", name, problems)
	case !ok:
		return refuse("there is no key %q: `launcherctl key list` shows those that there are", name)
	case k.File != m.keyFile(name) || !k.Alone:
		return refuse("key %q is written by hand: delete its table at %s, and run `launcherctl apply`", name, k.Place())
	case len(keys) == 1 && !force:
		return refuse("%q is the last key, and with none the gateway serves anyone who can reach it: add another first, or use --force", name)
	}
	if err := os.Remove(k.File); err != nil {
		return fmt.Errorf("cannot remove key %q: %w", name, err)
	}
	// The table may have been pointed at a secret that is kept elsewhere.
	if k.SecretFile == m.SecretFile(name) {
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
