//go:build real

package host

import (
	"encoding/json"
	"testing"

	"launcherd/internal/expect"
)

func decode[T any](t testing.TB, text string) (v T) {
	t.Helper()
	expect.OK(t, json.Unmarshal([]byte(text), &v))
	return v
}
