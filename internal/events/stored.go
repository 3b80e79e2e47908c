package events

import "launcherd/internal/stored"

// Stored returns the entries of the log at path, for a reader that has no daemon to ask.
func Stored(path string) ([]Entry, error) { return stored.Read[[]Entry](path, version) }
