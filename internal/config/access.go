package config

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/textproto"
	"os"
	"regexp"
	"slices"
	"strings"

	"launcherd/internal/fleet"
)

// A Key is a fleet.Key and where it is written.
type Key struct {
	fleet.Key
	Allow      []string // the words for what its holder may decide
	SecretFile string
	File       string // the one that holds its table
	Alone      bool   // File holds nothing else

	table value
}

// Place returns the file and the line of the key's table.
func (k Key) Place() string { return k.table.problem("").place() }

// LoadAccess reads only who may use the gateway, for a daemon that is running.
// A fault in a model or a runtime is passed over, so that it cannot keep a withdrawn key alive.
func LoadAccess(path string) (fleet.Access, error) {
	n, err := readAccess(path)
	if err == nil {
		err = n.report.err()
	}
	if err != nil {
		return fleet.Access{}, err
	}
	return n.Access, nil
}

// ReadKeys returns the keys that are written, sound or not, and the problems that LoadAccess would have.
func ReadKeys(path string) ([]Key, Problems, error) {
	n, err := readAccess(path)
	if err != nil {
		return nil, nil, err
	}
	problems, _ := errors.AsType[Problems](n.report.err())
	return n.keys, problems, nil
}

func readAccess(path string) (*node, error) {
	if path == "" { // the defaults have no keys, and would open a gateway that has some
		return nil, errors.New("there is no configuration file to read keys from")
	}
	n, err := newNode(path)
	if err != nil {
		return nil, err
	}
	n.readFiles()
	n.checkListeners()
	before := n.report.problems
	served := n.readModels()
	n.report.problems = before
	n.readKeys(served)
	return n, nil
}

// A key's name is also a file's, and a label in metrics.
var keyName = regexp.MustCompile(`^\w[\w.@+-]{0,63}$`)

// CheckKeyName says why a text cannot name a key.
func CheckKeyName(name string) error {
	if !keyName.MatchString(name) {
		return fmt.Errorf("%.70q cannot name a key: use up to 64 letters, digits and _, and any of . @ + - after the first", name)
	}
	return nil
}

func (n *node) readKeys(served servedNames) {
	holders := map[[sha256.Size]byte]value{}
	for _, table := range n.keyTables {
		k := n.readKey(table, served)
		if first, ok := holders[k.Digest]; ok {
			table.errorf("%s has the same secret as %s %s: give each key its own", table.name(), first.name(), first.place())
		} else if k.Digest != [sha256.Size]byte{} {
			holders[k.Digest] = table
		}
		n.keys, n.Access.Keys = append(n.keys, k), append(n.Access.Keys, k.Key)
	}
	if n.open.given() && len(n.keys) > 0 {
		n.open.errorf(`%s is "none", which lets anyone in, but there is a key, %q: remove one or the other`, n.open.name(), n.keys[0].Name)
	}
}

func (n *node) readKey(table value, served servedNames) Key {
	k := Key{Key: fleet.Key{Name: table.leaf()}, File: table.file, Alone: table.isAlone(), table: table}
	if !table.isTable() {
		table.errorf(`%s must be a table: write [keys.NAME], and under it file = "keys/NAME"`, table.name())
		return k
	}
	if err := CheckKeyName(k.Name); err != nil {
		table.errorf("%v", err)
	}
	keyKeys.read(&k, table)
	if !table.at("file").given() && !keyKeys.isSplit(table) {
		table.errorf("%s has no secret: put it in a file and add file = \"PATH\", or make the key with `launcherctl key add`", table.name())
	}
	k.Models = n.resolveModels(k.Models, table.at("models"), served)
	return k
}

// isAlone reports whether a named table is all that its file holds.
func (v value) isAlone() bool {
	for _, key := range v.meta.Keys() {
		if depth := min(len(key), len(v.key)); !slices.Equal(key[:depth], v.key[:depth]) {
			return false
		}
	}
	return true
}

// resolveModels replaces aliases by their models' names. A name that it cannot
// resolve stays, so that a list never shrinks to the empty one that allows all.
func (n *node) resolveModels(names []string, from value, served servedNames) (models []string) {
	for _, name := range names {
		base, _, isStage := strings.Cut(name, ":")
		switch found, ok := served[base]; {
		case ok && !isStage && found.role != adapterRole:
			name = found.of
		case n.incomplete || n.borrowed:
		case ok:
			from.errorf("%s: a key is given a whole model, with its stages and adapters: write %q for %q", from.name(), found.of, name)
		default:
			from.errorf("%s: there is no model %q: %s", from.name(), name, suggest(name, slices.Sorted(maps.Keys(served))))
		}
		if !slices.Contains(models, name) {
			models = append(models, name)
		}
	}
	return models
}

func (v value) modelNames() []string {
	if len(v.items()) == 0 {
		v.errorf("%s is empty: list some models, or leave it out to allow all", v.name())
	}
	return v.names()
}

const minSecret, maxSecret = 8, 4096

// A line from a .env file, or a string with its quotes.
var dressedSecret = regexp.MustCompile(`^[A-Z_]*(KEY|TOKEN|SECRET)=[^=]|^".*"$|^'.*'$`)

func (k *Key) readSecret(v value) {
	k.SecretFile = v.path()
	text, ok := v.secretFile(k.SecretFile)
	if !ok {
		return
	}
	secret := strings.TrimSpace(text)
	if fault := secretFault(secret); fault != "" {
		v.errorf("%s: %s %s", v.name(), k.SecretFile, fault)
		return
	}
	k.Digest = sha256.Sum256([]byte(secret))
	if info, err := os.Stat(k.SecretFile); err == nil && info.Mode()&0o004 != 0 {
		v.warnf("%s: every user may read %s: run `chmod o-rwx` on it", v.name(), k.SecretFile)
	}
}

// secretFile reads the file that v names. Its error leaves the path out, since
// what was written there may be the secret itself.
func (v value) secretFile(path string) (text string, ok bool) {
	if path == "" {
		return "", false
	}
	text, err := readText(path)
	if errors.Is(err, fs.ErrPermission) {
		v.errorf("%s cannot be read: %v; use sudo, or join the file's group", v.name(), cause(err))
	} else if err != nil {
		v.errorf("%s cannot be read: %v; it must be the path of a file, and a relative one starts at %s", v.name(), cause(err), v.dir)
	}
	return text, err == nil
}

func secretFault(secret string) string {
	switch {
	case secret == "":
		return "is empty: put the secret in it"
	case strings.ContainsAny(secret, "\r\n"):
		return "has several lines: keep only the secret, and give each further secret a key of its own"
	case strings.ContainsFunc(secret, func(r rune) bool { return r <= ' ' || r > '~' }):
		return "holds a space or a character outside printable ASCII, which clients cannot be relied on to send: keep only the secret"
	case dressedSecret.MatchString(secret):
		return "holds quotes or a variable's name: keep only the secret"
	case len(secret) < minSecret:
		return fmt.Sprintf("holds a secret that is too short to be safe: use at least %d characters", minSecret)
	case len(secret) > maxSecret:
		return fmt.Sprintf("holds a secret that is too long for a header: use at most %d characters", maxSecret)
	}
	return ""
}

func (k *Key) readAllow(v value) {
	for _, item := range v.items() {
		k.Allow = append(k.Allow, item.oneOf("priority", "tenant", "worker"))
	}
	k.MayRaisePriority = slices.Contains(k.Allow, "priority")
	k.MayNameTenant = slices.Contains(k.Allow, "tenant")
	k.MayPinWorker = slices.Contains(k.Allow, "worker")
}

var (
	headerName        = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")
	credentialHeaders = []string{"Authorization", "Proxy-Authorization", "X-Api-Key", "Api-Key", "Cookie"}
)

func (v value) tenantHeader() string {
	name := textproto.CanonicalMIMEHeaderKey(v.trimmed())
	switch {
	case !headerName.MatchString(name):
		v.mustBe(`a header's name, with no colon or value, such as "X-OpenWebUI-User-Id"`)
	case slices.Contains(credentialHeaders, name):
		v.errorf("%s: %s carries a credential, and a tenant's name is no secret: choose a header that names the user", v.name(), name)
	}
	return name
}

func (v value) priority() int { return v.count(-maxPriority, maxPriority) }

func (v value) objectives() map[string]int {
	objectives := map[string]int{}
	for _, entry := range appendNamed(nil, v, maxNamed) {
		if fault := nameFault(entry.leaf()); fault != "" {
			entry.errorf("%s: the name %.210q %s: choose another", v.name(), entry.leaf(), fault)
		}
		objectives[entry.leaf()] = entry.priority()
	}
	return objectives
}
