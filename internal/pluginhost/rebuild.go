package pluginhost

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"launcherd/internal/fleet"
)

var errRebuilt = errors.New("has been rebuilt")

// buildOf tells one build of a plugin from the next, by the files that its command names: a program, or a script too.
func buildOf(spec fleet.Plugin) string {
	var stamps []byte
	for _, word := range spec.Command {
		if !filepath.IsAbs(word) {
			word = filepath.Join(spec.Dir, word)
		}
		if file, err := os.Stat(word); err == nil && file.Mode().IsRegular() {
			stamps = fmt.Appendln(stamps, file.Size(), file.ModTime().UnixNano())
		}
	}
	return string(stamps)
}

// refresh starts the plugin again at once if it has been rebuilt, or has failed and may have been mended.
func (p *Plugin) refresh() {
	if s := p.session.Load(); s != nil && s.build != buildOf(p.spec) {
		p.report.renew(ready)
		s.kill(errRebuilt)
	} else if p.report.renew(failed) {
		select {
		case p.refreshed <- struct{}{}:
		default:
		}
	}
}
