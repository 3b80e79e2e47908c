package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"launcherd/internal/api"
	"launcherd/internal/confd"
	"launcherd/internal/config"
	"launcherd/internal/fleet"
	"launcherd/internal/paths"
)

func (a *app) keyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "key",
		Short: "Add, list and remove the keys that clients call with",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.keyAddCommand(), a.keyListCommand(), a.keyRemoveCommand())
	return cmd
}

// A keyChange is what add or remove has done.
type keyChange struct {
	Name   string `json:"name"`
	Secret string `json:"secret,omitempty"`
	File   string `json:"file,omitempty"`
	Live   bool   `json:"live"` // a running daemon has taken it up
}

func (a *app) keyAddCommand() *cobra.Command {
	var s confd.KeySettings
	cmd := &cobra.Command{
		Use:   "add NAME",
		Short: "Make a key and print its secret",
		Long: `Add writes a random secret to keys/NAME beside the configuration, and the key's settings
to conf.d/key-NAME.toml. Only the secret goes to standard output. Once there is a key,
the gateway refuses clients that have none. A running daemon takes it up at once.`,
		Example: `  launcherctl key add pipeline --priority -1 --max-concurrency 256
  launcherctl key add webui --tenant-header X-OpenWebUI-User-Id`,
		Args: exactlyOne,
		RunE: func(cmd *cobra.Command, args []string) error {
			main, err := a.mainFile()
			if err != nil {
				return err
			}
			change := keyChange{Name: args[0], File: main.SecretFile(args[0])}
			if change.Secret, err = main.AddKey(change.Name, s); err != nil {
				return unchanged(err)
			}
			return a.announce(cmd.Context(), main, change, fmt.Sprintf("Key %q is added, with its secret in %s.", change.Name, change.File))
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&s.Priority, "priority", 0, "higher goes first; `N` may be negative")
	flags.StringSliceVar(&s.Models, "models", nil, "only these `models`, with commas between (default all)")
	flags.IntVar(&s.MaxConcurrency, "max-concurrency", 0, "at most `N` requests at once (default no limit)")
	flags.StringVar(&s.TenantHeader, "tenant-header", "", "make each value of this `header` a tenant")
	flags.StringSliceVar(&s.Allow, "allow", nil, "the `choices` that its holder may make for a request: priority, tenant, worker")
	return cmd
}

func (a *app) keyRemoveCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Delete a key that add made",
		Args:  exactlyOne,
		RunE: func(cmd *cobra.Command, args []string) error {
			main, err := a.mainFile()
			if err != nil {
				return err
			}
			if err := main.RemoveKey(args[0], force); err != nil {
				return unchanged(err)
			}
			return a.announce(cmd.Context(), main, keyChange{Name: args[0]}, fmt.Sprintf("Key %q is removed.", args[0]))
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "remove even the last key, which opens the gateway to anyone who can reach it")
	return cmd
}

func (a *app) mainFile() (confd.Main, error) {
	path := a.configFile()
	if path == "" {
		return "", usagef("there is no configuration: make %s (it may be empty) or, for the service, %s; or name a file with --config",
			paths.UserConfig(), paths.SystemConfig)
	}
	path, err := filepath.Abs(path)
	return confd.Main(path), err
}

// unchanged words the failure of a change to the configuration's files.
func unchanged(err error) error {
	switch {
	case errors.As(err, new(confd.Refusal)):
		return usageError{err}
	case errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0:
		return fmt.Errorf("%w: use sudo, or name a configuration of your own with --config", err)
	}
	return err
}

// announce tells the daemon of a change that is already on disk, and then the operator how that went.
func (a *app) announce(ctx context.Context, main confd.Main, change keyChange, done string) error {
	reloadErr := a.reloadKeys(ctx, main, change)
	change.Live = reloadErr == nil
	if err := a.print(change, func(w io.Writer) {
		if change.Secret != "" {
			fmt.Fprintln(w, change.Secret)
		}
	}); err != nil {
		return err
	}
	switch {
	case change.Live:
		fmt.Fprintln(a.log, done, "The change is live.")
	case errors.Is(reloadErr, api.ErrNoDaemon):
		fmt.Fprintln(a.log, done, "No launcherd runs on this configuration; it will see the change when it starts.")
		if _, err := config.LoadAccess(string(main)); err != nil {
			fmt.Fprintf(a.log, "It will not start until this is mended:\n%v\n", err)
		}
	default:
		fmt.Fprintln(a.log, done)
		return fmt.Errorf("the change is not live, and launcherd keeps its old keys until it is restarted on this configuration: %w", reloadErr)
	}
	return nil
}

// reloadKeys asks only the daemon on this configuration's socket, and then looks at
// its keys: one that runs on another file rereads that, and reports success.
func (a *app) reloadKeys(ctx context.Context, main confd.Main, change keyChange) (err error) {
	socket := a.socketPath
	if socket == "" {
		if socket, err = config.Socket(string(main)); err != nil {
			return err
		}
	}
	client := api.NewClient(socket)
	if err := client.ReloadKeys(ctx); err != nil {
		return err
	}
	status, err := client.Status(ctx)
	if err != nil {
		return err
	}
	has := slices.ContainsFunc(status.Keys, func(k fleet.KeyUsage) bool { return k.Name == change.Name })
	if added := change.Secret != ""; has != added {
		return fmt.Errorf("the launcherd on %s does not read %s: name its file with --config", socket, main)
	}
	return nil
}

// A listedKey is a key without its digest, from which a weak secret could be guessed.
type listedKey struct {
	Name           string   `json:"name"`
	Priority       int      `json:"priority"`
	Models         []string `json:"models,omitempty"`
	MaxConcurrency int      `json:"max_concurrency,omitempty"`
	TenantHeader   string   `json:"tenant_header,omitempty"`
	Allow          []string `json:"allow,omitempty"`
	File           string   `json:"file"`
}

func (a *app) keyListCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the configured keys, without their secrets",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			main, err := a.mainFile()
			if err != nil {
				return err
			}
			keys, problems, err := config.ReadKeys(string(main))
			if err != nil {
				return err
			}
			if problems != nil && len(keys) == 0 {
				return problems
			}
			listed := []listedKey{}
			for _, k := range keys {
				listed = append(listed, listedKey{k.Name, k.Priority, k.Models, k.MaxConcurrency, k.TenantHeader, k.Allow, k.SecretFile})
			}
			if err := a.print(map[string]any{"keys": listed}, func(w io.Writer) { printKeyList(w, listed) }); err != nil || problems == nil {
				return err
			}
			return problems
		},
	}
}

func printKeyList(w io.Writer, keys []listedKey) {
	if len(keys) == 0 {
		fmt.Fprintln(w, "There are no keys, so the gateway serves anyone who can reach it. `launcherctl key add NAME` makes one.")
		return
	}
	t := newTable(w, "NAME", "PRIORITY", "MODELS", "AT ONCE", "TENANT HEADER", "ALLOW", "FILE")
	for _, k := range keys {
		limit := ""
		if k.MaxConcurrency > 0 {
			limit = strconv.Itoa(k.MaxConcurrency)
		}
		t.row(k.Name, k.Priority, cmp.Or(strings.Join(k.Models, ","), "all"), limit, k.TenantHeader, strings.Join(k.Allow, ","), k.File)
	}
	t.print()
}
