package importer

import (
	"encoding/json"
	"path"
	"regexp"
	"strings"

	"launcherd/internal/engine/vllm"
)

// A likelihood is how sure it is that a value is a path.
type likelihood int

const (
	ifSpelled likelihood = iota // only if it begins as one does
	mayBePath                   // also if there is such a file, and otherwise a repository or a word
	isPath
)

var (
	spelledPath = regexp.MustCompile(`^(\.\.?|~)?/|^\.\.?$`)
	fileName    = regexp.MustCompile(`^[^{\s]+\.(jinja2?|j2|py|json|ya?ml|gguf)$`)
	jsonMember  = regexp.MustCompile(`("(\w+)"\s*:\s*)("(?:[^"\\]|\\.)*")`)
)

// locateIn returns a flag's value with the paths in it located.
func (d *draft) locateIn(f vllm.Flag, value string) string {
	byKey := func(key string) likelihood {
		if key == "model" || key == "path" {
			return mayBePath
		}
		return ifSpelled
	}
	name, adapter, named := strings.Cut(value, "=")
	switch {
	case strings.HasPrefix(value, "{") && json.Valid([]byte(value)):
		return jsonMember.ReplaceAllStringFunc(value, func(member string) string {
			var text string
			parts := jsonMember.FindStringSubmatch(member)
			_ = json.Unmarshal([]byte(parts[3]), &text) // the whole is valid
			if located := d.locate(text, byKey(parts[2])); located != text {
				quoted, _ := json.Marshal(located)
				return parts[1] + string(quoted)
			}
			return member
		})
	case f.Key != "":
		return d.locate(value, byKey(f.Key))
	case f.Name == "--lora-modules" && named:
		return name + "=" + d.locate(adapter, mayBePath)
	case f.Name == "--download-dir", f.Name == "--allowed-local-media-path":
		return d.locate(value, isPath)
	case f.NamesFile() && value != "auto" && value != "vllm": // which --generation-config takes for words
		return d.locate(value, mayBePath)
	}
	return d.locate(value, ifSpelled)
}

// locate returns a path as it is on the host, from the root, and anything else as it is.
func (d *draft) locate(value string, likely likelihood) string {
	if value == "" || strings.Contains(value, "://") || strings.Contains(value, "\n") || hasHole(value) {
		return value
	}
	inside := d.absolute(value)
	file, through := inside, (*mount)(nil)
	if d.box != nil {
		file, through = d.box.onHost(inside)
	}
	visible := d.box == nil || through != nil
	sure := likely == isPath || spelledPath.MatchString(value) || likely == mayBePath && fileName.MatchString(value)
	if !sure && (likely == ifSpelled || !visible || !d.exists(file)) || path.IsAbs(value) && file == inside && through == nil {
		return value
	}
	if hasHole(file) {
		d.fail("the folder of %s %s: write its value", value, unfilled(file))
	}
	if through != nil {
		through.mapped = true
	}
	switch {
	case visible && likely == mayBePath && !d.exists(file):
		d.note(value, "is now %s, which does not exist", file)
	case file != value:
		d.note(value, "is now %s", file)
	}
	return file
}
