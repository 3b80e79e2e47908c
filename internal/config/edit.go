package config

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
)

// An Edit is a change to the files of conf.d that has yet to be made. Its paths are absolute.
type Edit struct {
	Write  map[string]string
	Delete []string
}

// Load reads the configuration at path as it would be after the edit.
func (e Edit) Load(path string) (*Config, error) {
	n, err := newNode(path)
	if err != nil {
		return nil, err
	}
	n.report.files.edit = e
	return n.load()
}

// list puts the new files last, so that a name which is given twice is blamed on them.
func (e Edit) list(files []string) []string {
	files = slices.DeleteFunc(files, func(file string) bool { return slices.Contains(e.Delete, file) })
	for file := range e.Write {
		if filepath.Ext(file) == ".toml" && !slices.Contains(files, file) {
			files = append(files, file)
		}
	}
	return files
}

func (e Edit) read(path string) (string, error) {
	if text, ok := e.Write[path]; ok {
		return text, nil
	} else if slices.Contains(e.Delete, path) {
		return "", fs.ErrNotExist
	}
	return readText(path)
}

// A Definition is where a model is written.
type Definition struct {
	Name   string // its own, if it was asked for by an alias
	File   string
	Place  string   // the file and the line
	Beside []string // what else the file holds, such as "models.other" or "gateway.listen"
}

// FindModel looks for a model whatever else is wrong with the configuration at path.
// If there is none, the error says which there are, or which files cannot be read.
func FindModel(path, name string) (Definition, error) {
	n, err := newNode(path)
	if err != nil {
		return Definition{}, err
	}
	n.readFiles()
	var names []string
	for _, table := range n.modelTables {
		if names = append(names, table.leaf()); !answersTo(table, name) {
			continue
		}
		d := Definition{Name: table.leaf(), File: table.file, Place: table.problem("").place()}
		for _, key := range table.meta.Keys() {
			other := key[:min(2, len(key))].String()
			if other != table.name() && !slices.Contains(namedTables, other) && !slices.Contains(d.Beside, other) {
				d.Beside = append(d.Beside, other)
			}
		}
		return d, nil
	}
	if n.incomplete {
		return Definition{}, n.report.err()
	}
	return Definition{}, Problems{{Message: "there is no model " + strconv.Quote(name) + ": " + suggest(name, names)}}
}
