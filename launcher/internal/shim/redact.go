package shim

import (
	"bytes"
	"cmp"
	"io"
	"slices"

	"launcherd/internal/fleet"
)

// minSecret is the length below which a value is left alone. A file of secrets
// often holds a "1" or a "true" too, and hiding those would ruin the log.
const minSecret = 6

// A redactor passes text on with secrets hidden, however the writes divide it.
type redactor struct {
	out     io.Writer
	secrets [][]byte // longest first, so that one which begins another does not expose the rest
	held    []byte   // the end of the text so far, while it could be the start of a secret
}

func newRedactor(out io.Writer, secrets []string) *redactor {
	r := &redactor{out: out}
	for _, secret := range secrets {
		if len(secret) >= minSecret {
			r.secrets = append(r.secrets, []byte(secret))
		}
	}
	slices.SortFunc(r.secrets, func(a, b []byte) int { return cmp.Compare(len(b), len(a)) })
	return r
}

func (r *redactor) Write(p []byte) (int, error) {
	r.held = append(r.held, p...)
	return len(p), r.pass(false)
}

// Flush passes on what was held back, at the end of the text.
func (r *redactor) Flush() { _ = r.pass(true) }

func (r *redactor) pass(final bool) error {
	text := r.held
	clean := make([]byte, 0, len(text))
scan:
	for len(text) > 0 {
		for _, secret := range r.secrets {
			if bytes.HasPrefix(text, secret) {
				clean, text = append(clean, fleet.Hidden...), text[len(secret):]
				continue scan
			}
			if !final && bytes.HasPrefix(secret, text) {
				break scan
			}
		}
		clean, text = append(clean, text[0]), text[1:]
	}
	r.held = append(r.held[:0], text...)
	_, err := r.out.Write(clean)
	return err
}
