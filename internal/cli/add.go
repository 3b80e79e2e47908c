package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"strings"

	"github.com/spf13/cobra"

	"launcherd/internal/confd"
	"launcherd/internal/config"
	"launcherd/internal/importer"
	"launcherd/internal/paths"
	"launcherd/internal/shell"
)

// An added is what add has done, or would do.
type added struct {
	Name string `json:"name"`
	confd.Addition
	Secrets []string        `json:"secrets"` // the names of the variables in the env file
	Notes   []importer.Note `json:"notes"`
	Written bool            `json:"written"`
}

func (a *app) addCommand() *cobra.Command {
	q := importer.Request{Files: os.DirFS("/"), Getenv: os.Getenv, HomeOf: homeOf}
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "add NAME [FILE | -- COMMAND...]",
		Short: "Make a model of a vLLM command, a `docker run`, a systemd unit or a YAML file",
		Long: `Add writes conf.d/NAME.toml beside the configuration, from the way in which vLLM is started now.
That is a command after --, or the text of FILE or of standard input: commands as a model
card prints them, a script, a systemd unit, or a file for vLLM's --config.

Nothing is run. Paths are made absolute, and secrets go to conf.d/NAME.env, with mode 600.
Whatever launcherd does itself, such as choosing the port, is left out, and add says so.
It needs no daemon, and writes nothing unless the whole configuration is then valid.`,
		Example: `  launcherctl add qwen -- vllm serve Qwen/Qwen3-8B --port 8000 --max-model-len 32768
  launcherctl add gemma /etc/systemd/system/vllm.service
  launcherctl add kimi                 # and paste from the model card`,
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); len(args) == 0 || dash == 0 {
				return errors.New("name the model first, as in `add qwen -- vllm serve Qwen/Qwen3-8B`")
			} else if dash > 1 || dash < 0 && len(args) > 2 {
				return errors.New("add takes a name and then one file, or a command after --")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if q.Dir, err = os.Getwd(); err != nil {
				return err
			}
			q.Name, q.Home, q.SudoHome = args[0], paths.Home(), homeOf(os.Getenv("SUDO_USER"))
			if err := confd.CheckModelName(q.Name); err != nil {
				return usageError{err}
			}
			model, err := a.importModel(cmd.Context(), q, args[1:], cmd.ArgsLenAtDash() > 0)
			if err != nil {
				return err
			}
			return a.add(cmd.Context(), model, dryRun)
		},
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return fmt.Errorf("%w; vLLM's command goes after --", err) })
	cmd.Flags().StringVar(&q.Runtime, "runtime", "", "use the runtime of this `name`, whichever vLLM or image the command has")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show the file, and write nothing")
	return cmd
}

func homeOf(name string) string {
	if account, err := user.Lookup(name); err == nil {
		return account.HomeDir
	}
	return ""
}

func (a *app) importModel(ctx context.Context, q importer.Request, args []string, afterDash bool) (model importer.Model, err error) {
	switch {
	case len(args) > 1:
		model, err = q.Words(args)
	case len(args) == 0 || args[0] == "-":
		if isTerminal(a.in) {
			fmt.Fprintln(a.log, "Paste the command, and then press Ctrl-D on a line of its own.")
		}
		in, out := io.Pipe() // so that an interrupt ends the wait
		defer context.AfterFunc(ctx, func() { out.CloseWithError(ctx.Err()) })()
		go func() { _, err := io.Copy(out, a.in); out.CloseWithError(err) }()
		model, err = q.Text(in, "")
	default:
		switch file, openErr := os.Open(args[0]); {
		case openErr == nil:
			defer file.Close()
			model, err = q.Text(file, args[0])
		case afterDash || strings.ContainsAny(args[0], " \n"):
			model, err = q.Text(strings.NewReader(args[0]), "")
		case errors.Is(openErr, fs.ErrNotExist):
			err = fmt.Errorf("there is no file %s; for a model's repository, write `add %s -- vllm serve %[1]s`", args[0], q.Name)
		default:
			err = openErr
		}
	}
	if err != nil {
		return model, usagef("cannot add %q: %w", q.Name, err)
	}
	return model, nil
}

func (a *app) add(ctx context.Context, model importer.Model, dryRun bool) (err error) {
	main := confd.Main(paths.UserConfig())
	if a.configFile() != "" {
		main, err = a.mainFile()
	} else if _, err = main.TryModel(model); err == nil && !dryRun {
		err = main.Start()
	}
	if err != nil {
		return unchanged(err)
	}
	reader := 0
	if account := a.serviceAccount(); account != nil { // whose runtimes count, and not the caller's
		reader = numericID(account.Uid)
		takeEnvironment(account)
	}

	result := added{Name: model.Name, Secrets: append([]string{}, model.Secrets()...), Notes: append([]importer.Note{}, model.Notes...), Written: !dryRun}
	if dryRun {
		result.Addition, err = main.TryModel(model)
	} else {
		result.Addition, err = main.AddModel(model, reader)
	}
	if err != nil {
		return unchanged(err)
	}
	return a.print(result, func(w io.Writer) { a.printAdded(w, result, a.nextToServe(ctx, main)) })
}

// printAdded gives standard output only the file of a dry run, so that it can be saved.
func (a *app) printAdded(w io.Writer, r added, serve string) {
	words := w
	if !r.Written {
		words = a.log
	}
	for _, n := range r.Notes {
		fmt.Fprintf(words, "%s: %s\n", n.What, n.Outcome)
	}
	for _, name := range r.Secrets {
		fmt.Fprintf(words, "%s: is now in %s\n", name, r.EnvFile)
	}
	if len(r.Notes)+len(r.Secrets) > 0 {
		fmt.Fprintln(words)
	}
	fmt.Fprint(w, r.Text)
	for _, warning := range r.Warnings {
		fmt.Fprintln(a.log, "warning:", warning.Message)
	}
	if r.Written {
		fmt.Fprintf(w, "\nModel %q is added, in %s. Next:\n", r.Name, r.File)
		t := newTable(w, "  "+a.spelled("plan")+"\t# shows its GPUs and its command")
		t.row("  "+a.spelled("pull "+r.Name), "# fetches its weights ahead of time")
		t.row("  "+serve, "# serves it")
		t.print()
	}
}

// spelled returns a command of launcherctl's as it has to be typed for the configuration in use.
func (a *app) spelled(command string) string {
	switch {
	case a.serviceAccount() != nil:
		return "sudo launcherctl " + command
	case a.configPath != "":
		return "launcherctl " + command + " --config " + shell.Word(a.configPath)
	}
	return "launcherctl " + command
}

func (a *app) nextToServe(ctx context.Context, main confd.Main) string {
	socket, _ := config.Socket(string(main)) // the configuration has just been checked
	switch {
	case a.serviceAccount() != nil || answers(ctx, socket):
		return a.spelled("apply")
	case a.configPath != "":
		return "launcherd --config " + shell.Word(a.configPath)
	}
	return "launcherd"
}
