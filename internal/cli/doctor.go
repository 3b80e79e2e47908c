package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"launcherd/internal/config"
	"launcherd/internal/doctor"
)

type diagnosis struct {
	Healthy  bool             `json:"healthy"` // no finding is a failure
	Findings []doctor.Finding `json:"findings"`
	Bundle   string           `json:"bundle,omitempty"`
}

func (a *app) doctorCommand() *cobra.Command {
	var (
		bundle bool
		output string
	)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find what on this node would keep a model from starting, and how to mend it",
		Long: "Find what on this node would keep a model from starting, and how to mend it: the driver, the\n" +
			"fabric, runtimes, /dev/shm, limits, ports, permissions, disks, Slurm's hooks, and models that\n" +
			"have failed. It changes nothing, and needs neither a daemon nor a sound configuration.\n" +
			"For the service, run it under sudo. The exit status is 1 if any finding is a failure.",
		Example: "  sudo launcherctl doctor\n  sudo launcherctl doctor --bundle",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			facts, err := doctor.Examine(cmd.Context(), a.doctorsHost(cmd.Context()))
			if err != nil {
				return err
			}
			d := diagnosis{Findings: facts.Findings()}
			d.Healthy = d.count(doctor.Failure) == 0
			if bundle || output != "" {
				d.Bundle, err = writeBundle(facts, output)
			}
			if err = cmp.Or(a.print(d, d.print), err); err == nil && !d.Healthy {
				return exitStatus(1)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&bundle, "bundle", false, "also write a support archive, with no secrets or prompts in it")
	cmd.Flags().StringVarP(&output, "output", "o", "", "write the archive to this new `file` (default launcherd-bundle-TIME.tar.gz)")
	return cmd
}

// doctorsHost takes the service's environment as asService does, but keeps root's rights until they are to be tried.
func (a *app) doctorsHost(ctx context.Context) doctor.Host {
	h := doctor.Host{Root: "/", Config: a.configFile(), Launcherd: findLauncherd()}
	a.configPath = h.Config
	if account := a.serviceAccount(); account != nil {
		h.Service = account.Username
		takeEnvironment(account)
		switch os.Geteuid() {
		case 0:
			h.AsService = func(f func()) error { return borrowRights(account, f) }
		case numericID(account.Uid):
			h.AsService = func(f func()) error { f(); return nil }
		}
	}
	if client, err := a.client(ctx); err == nil { // a file that cannot be read is among the findings
		h.Daemon = client
	}
	h.Check = func(ctx context.Context) (errs, warnings config.Problems, err error) {
		v, err := a.check(ctx)
		return v.Errors, v.Warnings, err
	}
	return h
}

// borrowRights calls f with only an account's rights, and then takes root's back. A program that f starts cannot.
func borrowRights(account *user.User, f func()) error {
	gid, uid := os.Getgid(), numericID(account.Uid)
	if err := errors.Join(takeGroups(account), syscall.Setresuid(uid, uid, 0)); err != nil {
		return fmt.Errorf("cannot act as the service's user, %s: %w", account.Username, err)
	}
	f()
	return errors.Join(syscall.Setresuid(0, 0, 0), syscall.Setgid(gid))
}

func writeBundle(facts *doctor.Facts, path string) (string, error) {
	now := time.Now()
	path = cmp.Or(path, doctor.BundleName(now))
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		giveToCaller(file)
		if err = errors.Join(facts.WriteBundle(file, now), file.Close()); err != nil {
			os.Remove(path)
		}
	}
	if err != nil {
		return "", fmt.Errorf("cannot write the bundle: %w; name a new file with --output", err)
	}
	return path, nil
}

// giveToCaller lets whoever has typed sudo read a file and send it.
func giveToCaller(file *os.File) {
	if uid, gid := os.Getenv("SUDO_UID"), os.Getenv("SUDO_GID"); uid != "" && gid != "" {
		_ = file.Chown(numericID(uid), numericID(gid)) // where that is refused, as on NFS, the file is as good
	}
}

func (d diagnosis) count(level doctor.Level) (n int) {
	for _, f := range d.Findings {
		if f.Level == level {
			n++
		}
	}
	return n
}

func (d diagnosis) print(w io.Writer) {
	const margin = "\n             "
	var area string
	for _, f := range d.Findings {
		if f.Area != area {
			area = f.Area
			fmt.Fprintln(w, area)
		}
		lines := []string{f.Message}
		for line := range strings.Lines(f.Quote) {
			lines = append(lines, "> "+strings.TrimSpace(line))
		}
		if f.Mend != "" {
			lines = append(lines, "mend: "+f.Mend)
		}
		for _, command := range f.Commands {
			lines = append(lines, "  "+command)
		}
		label := string(f.Level)
		if f.Level == doctor.Failure {
			label = "FAILURE"
		}
		fmt.Fprintf(w, "  %-10s %s\n", label, strings.ReplaceAll(strings.Join(lines, "\n"), "\n", margin))
	}
	fmt.Fprintf(w, "\n%s, %s, %d unchecked.\n",
		english.Plural(d.count(doctor.Failure), "failure", ""), english.Plural(d.count(doctor.Warning), "warning", ""), d.count(doctor.Unchecked))
	if d.Bundle != "" {
		fmt.Fprintf(w, "The bundle is %s. Its manifest.json says what is left out.\n", d.Bundle)
	}
}
