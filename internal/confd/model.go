package confd

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/importer"
)

const modelHeader = "# Made by `launcherctl add`, and yours to edit. `launcherctl remove` deletes it.\n"

var modelName = regexp.MustCompile(`^\w[\w.+-]{0,99}$`)

// CheckModelName says why a text cannot name a model that has a file of its own.
func CheckModelName(name string) error {
	if !modelName.MatchString(name) {
		return refuse("%.110q cannot name a model's file: use up to 100 letters, digits and _, and any of . + - after the first. The model also answers to its repository's name", name)
	}
	return nil
}

func (m Main) modelFile(name string) string { return m.beside("conf.d", name+".toml") }

func (m Main) envFile(name string) string { return m.beside("conf.d", name+".env") }

// An Addition is the files of a model, which the configuration has been checked with.
type Addition struct {
	File     string          `json:"file"`
	Text     string          `json:"text"`
	EnvFile  string          `json:"env_file,omitempty"`
	Warnings config.Problems `json:"warnings"` // those that it brings
}

// TryModel returns what AddModel would write.
func (m Main) TryModel(model importer.Model) (Addition, error) {
	name := model.Name
	if err := CheckModelName(name); err != nil {
		return Addition{}, err
	}
	if found, err := config.FindModel(string(m), name); err == nil {
		return Addition{}, refuse("%q already names a model, at %s: remove that first, or choose another name", name, found.Place)
	}
	a := Addition{File: m.modelFile(name), Text: modelHeader + model.TOML(name+".env"), Warnings: config.Problems{}}
	edit := config.Edit{Write: map[string]string{a.File: a.Text}}
	if vacant(string(m)) == nil { // Start may yet make it
		edit.Write[string(m)] = ""
	}
	if model.Secrets() != nil {
		a.EnvFile = m.envFile(name)
		edit.Write[a.EnvFile] = modelHeader + model.EnvFile()
	}
	for path := range edit.Write {
		if err := vacant(path); err != nil {
			return Addition{}, err
		}
	}

	c, err := edit.Load(string(m))
	if problems, ok := errors.AsType[config.Problems](err); ok {
		return Addition{}, refuse("cannot add %q, since the configuration would not be valid:\n%s", name, strings.Join(brought(nil, problems, a.File), "\n"))
	} else if err != nil {
		return Addition{}, err
	}
	read := c.Models[slices.IndexFunc(c.Models, func(other fleet.Model) bool { return other.Name == name })]
	for _, secret := range model.Secrets() {
		if read.Env.Get(secret) != model.Env.Get(secret) {
			return Addition{}, refuse("%s has quotes or backslashes that an env_file cannot hold: take it out, and set it in `env`", secret)
		}
	}
	for _, w := range c.Warnings {
		if w.File == a.File {
			a.Warnings = append(a.Warnings, w)
		}
	}
	return a, nil
}

// AddModel writes a model's files, if the whole configuration is valid with them. When
// root adds it, its secrets go to the user with the ID reader, or with zero to the folder's owner.
func (m Main) AddModel(model importer.Model, reader int) (a Addition, err error) {
	lock, err := m.lock()
	if err != nil {
		return a, err
	}
	defer lock.Close()
	if a, err = m.TryModel(model); err != nil {
		return a, err
	}
	var made draft
	defer made.undoIf(&err)
	if a.EnvFile != "" {
		if err := made.write(newFile{a.EnvFile, modelHeader + model.EnvFile(), 0o600, 0o755, reader}); err != nil {
			return a, err
		}
	}
	return a, made.write(newFile{a.File, a.Text, 0o644, 0o755, 0})
}

// RemoveModel deletes what AddModel made, however broken the model has become, and returns the files.
// It refuses if something else in the configuration needs the model, its runtime or its secrets.
func (m Main) RemoveModel(name string) ([]string, error) {
	lock, err := m.lock()
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	found, err := config.FindModel(string(m), name)
	if err != nil {
		return nil, err
	}
	own := toml.Key{"runtimes", importer.OwnRuntime(name)}.String()
	switch others := slices.DeleteFunc(found.Beside, func(table string) bool { return table == own }); {
	case found.Name != name:
		return nil, refuse("%q is an alias of the model %q: remove that, or take the alias out at %s", name, found.Name, found.Place)
	case found.File != m.modelFile(name):
		return nil, refuse("%q has no file of its own: delete its tables at %s, and run `launcherctl apply`", name, found.Place)
	case len(others) > 0:
		return nil, refuse("%s also holds %s: delete the tables of %q from it, and run `launcherctl apply`", found.File, strings.Join(others, ", "), name)
	}

	edit := config.Edit{Delete: []string{found.File}}
	if text, _ := os.ReadFile(m.envFile(name)); strings.HasPrefix(string(text), modelHeader) {
		edit.Delete = append(edit.Delete, m.envFile(name))
	}
	if faults := brought(m.problems(config.Edit{}), m.problems(edit), ""); faults != nil {
		return nil, refuse("cannot remove %q, since the configuration would not be valid:\n%s", name, strings.Join(faults, "\n"))
	}
	for _, path := range edit.Delete {
		if err := os.Remove(path); err != nil {
			return nil, fmt.Errorf("cannot remove %q: %w", name, err)
		}
	}
	return edit.Delete, nil
}

func (m Main) problems(after config.Edit) config.Problems {
	_, err := after.Load(string(m))
	problems, _ := errors.AsType[config.Problems](err) // the only other is for a path that is not absolute
	return problems
}

// Start makes an empty configuration, unless there is one.
func (m Main) Start() error {
	if err := os.MkdirAll(m.beside(), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(string(m), os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return err
	}
	return file.Close()
}
