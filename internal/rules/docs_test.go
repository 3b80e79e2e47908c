package rules

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	fenced  = regexp.MustCompile("(?s)```.*?```")
	link    = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)`)
	dropped = regexp.MustCompile(`[^\w -]`)
)

func prose(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return fenced.ReplaceAllString(string(text), "")
}

func anchors(page string) (names []string) {
	for _, title := range heading.FindAllStringSubmatch(page, -1) {
		names = append(names, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
	}
	return names
}

func TestEveryLinkOfTheManualLeadsSomewhere(t *testing.T) {
	pages, _ := filepath.Glob("../../*/*.md")
	for _, page := range append(pages, "../../README.md") {
		for _, parts := range link.FindAllStringSubmatch(prose(t, page), -1) {
			target, anchor := page, parts[2]
			if parts[1] != "" {
				target = filepath.Join(filepath.Dir(page), parts[1])
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !slices.Contains(anchors(prose(t, target)), anchor) {
				t.Errorf("%s: the link %s leads nowhere", page, parts[0][1:])
			}
		}
	}
}

func TestTheArchitectureNamesEveryPackage(t *testing.T) {
	page := prose(t, "../../docs/architecture.md")
	folders, _ := os.ReadDir("..")
	for _, folder := range folders {
		if !strings.Contains(page, "`"+folder.Name()+"`") {
			t.Errorf("docs/architecture.md does not say what internal/%s is for", folder.Name())
		}
	}
}
