package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/modelinfo"
	"launcherd/launcher"
)

func (a *app) pullCommand() *cobra.Command {
	var runtime, revision string
	cmd := &cobra.Command{
		Use:   "pull MODEL",
		Short: "Download a model's weights ahead of time",
		Long: `Pull downloads what a worker would load, into the cache where it will look. MODEL is one of
the configuration's, with its draft model and its image, or a repository on the hub.
It needs no daemon and takes no GPU. For the service, run it with sudo: it then acts as the
service's user, with the service's token and not yours.`,
		Example: `  launcherctl pull gemma
  launcherctl pull Qwen/Qwen3-8B --revision main    # look for newer weights than the cache has`,
		Args: exactlyOne,
		RunE: func(cmd *cobra.Command, args []string) error {
			wanted := config.Adhoc{Base: a.configFile(), Model: args[0], Runtime: runtime}
			if revision != "" {
				wanted.Args = []string{"--revision", revision}
			}
			return a.pull(cmd.Context(), wanted)
		},
	}
	cmd.Flags().StringVar(&revision, "revision", "", "a branch, a tag or a `commit` (default: the one that the model would start with)")
	cmd.Flags().StringVar(&runtime, "runtime", "", "use the cache and the token of the runtime of this `name` (default: the model's)")
	return cmd
}

func (a *app) pull(ctx context.Context, wanted config.Adhoc) error {
	if account := a.serviceAccount(); account != nil {
		if os.Geteuid() != numericID(account.Uid) {
			return fmt.Errorf("the service's cache belongs to the user %s: use sudo, or name a configuration of your own with --config", account.Username)
		}
		// The caller's folders may be closed to the service.
		syscall.Umask(0o022)
		os.Unsetenv("TMPDIR")
		wanted.Dir = filepath.Dir(wanted.Base)
	}
	c, err := config.Load(wanted.Base)
	if err != nil {
		return err
	}
	bySource := slices.IndexFunc(c.Models, func(m fleet.Model) bool { return m.Source == wanted.Model })
	onHub := strings.Contains(wanted.Model, "/") && modelinfo.NewFiles(nil, wanted.Dir).OnHub(wanted.Model)
	if _, err := config.FindModel(wanted.Base, wanted.Model); err != nil && bySource >= 0 {
		wanted.Model = c.Models[bySource].Name
	} else if err != nil && !onHub {
		return usagef("%w\nA repository on the hub is named as ORGANIZATION/NAME.", err)
	}
	one, err := wanted.Load()
	if err != nil {
		return err
	}
	m := one.Models[0]

	p := a.progress()
	bar := downloadBar{live: p.live}
	options := launcher.Options{StateDir: c.StateDir, Environ: os.Environ(), Loopback: "127.0.0.1"}
	p.Set("looking for " + m.Source)
	fetched, err := launcher.Pull(ctx, options, m, func(s fleet.Step) { p.Set(bar.text(s, time.Now())) })
	p.Done()
	if err != nil {
		return err
	}
	return a.print(map[string]any{"model": m.Name, "fetched": append([]fleet.Fetched{}, fetched...)}, func(w io.Writer) {
		for _, f := range fetched {
			state := "was already there"
			if f.Bytes > 0 {
				state = "is downloaded (" + humanize.Bytes(f.Bytes) + ")"
			}
			fmt.Fprintf(w, "%s %s: %s\n", f.Source, state, f.Folder)
		}
		if fetched == nil {
			fmt.Fprintf(w, "%s does not come from the Hugging Face hub, so there are no weights to pull.\n", m.Source)
		}
	})
}

// A downloadBar words the steps of a pull. It draws only for a terminal.
type downloadBar struct {
	live  bool
	first fleet.Step // of the download that is under way
	since time.Time
}

func (b *downloadBar) text(s fleet.Step, now time.Time) string {
	if s.Total == 0 {
		return s.Text
	}
	if s.Text != b.first.Text {
		b.first, b.since = s, now
	}
	const width = 20
	share := min(1, float64(s.Done)/float64(s.Total))
	text := fmt.Sprintf("%d%%, %s of %s", int(100*share), humanize.Bytes(s.Done), humanize.Bytes(s.Total))
	if took := now.Sub(b.since).Seconds(); took >= 1 && s.Done > b.first.Done && share < 1 {
		rate := float64(s.Done-b.first.Done) / took
		text += fmt.Sprintf(", %s/s, %s left", humanize.Bytes(uint64(rate)), time.Duration(min(float64(s.Total-s.Done)/rate, 1e6))*time.Second)
	}
	if !b.live {
		return s.Text + ": " + text
	}
	// The name comes last, where a narrow terminal cuts the line.
	filled := int(share * width)
	return fmt.Sprintf("[%s%s] %s: %s", strings.Repeat("#", filled), strings.Repeat("-", width-filled), text, s.Text)
}
