package paths

import (
	"os/user"
	"path/filepath"
	"testing"
)

func TestUserFoldersFollowXDG(t *testing.T) {
	t.Setenv("HOME", "/home/ada")
	t.Setenv("XDG_CONFIG_HOME", "/config")
	t.Setenv("XDG_STATE_HOME", "relative")
	t.Setenv("XDG_DATA_HOME", "")
	for _, c := range []struct{ got, want string }{
		{UserConfig(), "/config/launcherd/launcherd.toml"},
		{UserState(), "/home/ada/.local/state/launcherd"},
		{UserRuntimes(), "/home/ada/.local/share/launcherd/runtimes"},
	} {
		if c.got != c.want {
			t.Errorf("got %s, want %s", c.got, c.want)
		}
	}
}

func TestAnEmptyEnvironmentFallsBackOnTheAccount(t *testing.T) {
	t.Setenv("HOME", "")
	t.Setenv("XDG_STATE_HOME", "")
	home := "/"
	if u, err := user.Current(); err == nil {
		home = u.HomeDir
	}
	if got, want := UserState(), filepath.Join(home, ".local/state/launcherd"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
