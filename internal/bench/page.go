package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/google/renameio/v2"

	"launcherd/internal/docpage"
)

// A page is a Markdown file whose figures stand between markers. With no path, figures are only printed.
type page struct{ path string }

func (p page) publish(name, figures string) error {
	fmt.Printf("\n%s\n", strings.TrimSpace(figures))
	if p.path == "" {
		return nil
	}
	old, err := os.ReadFile(p.path)
	if err != nil {
		return err
	}
	text, err := docpage.Replace(string(old), name, figures)
	if err != nil {
		return fmt.Errorf("cannot update %s: %w", p.path, err)
	}
	return renameio.WriteFile(p.path, []byte(text), 0o644)
}

// illustrate writes the page's one picture, which has the page's name.
func (p page) illustrate(draw func() (png []byte, err error)) error {
	if p.path == "" {
		return nil
	}
	png, err := draw()
	if err != nil {
		return err
	}
	return renameio.WriteFile(strings.TrimSuffix(p.path, ".md")+".png", png, 0o644)
}
