// Command manual writes launcherctl's man pages and shell completions under a share folder.
package main

import (
	"log"
	"os"
	"path/filepath"

	"github.com/spf13/cobra/doc"

	"launcherd/internal/cli"
	"launcherd/internal/version"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: manual SHARE")
	}
	if err := write(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func write(share string) error {
	root := cli.Commands()
	root.DisableAutoGenTag = true
	header := &doc.GenManHeader{Source: "launcherd " + version.Number, Manual: "launcherd"}
	for name, generate := range map[string]func(path string) error{
		"man/man1/launcherctl.1":                     func(path string) error { return doc.GenManTree(root, header, filepath.Dir(path)) },
		"bash-completion/completions/launcherctl":    func(path string) error { return root.GenBashCompletionFileV2(path, true) },
		"fish/vendor_completions.d/launcherctl.fish": func(path string) error { return root.GenFishCompletionFile(path, true) },
		"zsh/vendor-completions/_launcherctl":        root.GenZshCompletionFile,
	} {
		path := filepath.Join(share, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := generate(path); err != nil {
			return err
		}
	}
	return nil
}
