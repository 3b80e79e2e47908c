package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"launcherd/internal/batch"
	"launcherd/internal/batch/rows"
)

// batchFlags are a batch.Job as it is typed.
type batchFlags struct {
	*pflag.FlagSet
	job    batch.Job
	prompt batch.Prompt

	promptFile, systemFile, shard, body string

	private  bool
	launcher *modelFlags
}

// sampling has the flags that stand for a field of every request.
var sampling = map[string]string{"temperature": "temperature", "top-p": "top_p", "max-tokens": "max_tokens", "seed": "seed"}

func (a *app) batchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "batch -i INPUT... -o OUTPUT",
		Short: "Put files of rows through a model, each row exactly once",
		Long: "Put files of rows through a model. A row is a line of an OpenAI batch file or,\nwith --prompt, any JSON object or CSV record. Run the same command again to go\n" +
			"on after an interruption, or to retry the rows that failed.\n\nIt uses the node's daemon, at low priority, if that serves the model, with the\nkey in OPENAI_API_KEY. Otherwise it starts a launcher of its own.",
		Example: "  launcherctl batch -i requests.jsonl -o results.jsonl\n" +
			"  launcherctl batch --model Qwen/Qwen3-8B -i reviews.csv -o moods.jsonl \\\n      --prompt 'Is this positive or negative? {text}' --output-field mood --limit 5",
	}
	f := &batchFlags{FlagSet: cmd.Flags()}
	f.SortFlags = false
	f.StringArrayVarP(&f.job.Inputs, "input", "i", nil, "JSON Lines or CSV `files`, gzipped or not")
	f.StringVarP(&f.job.Output, "output", "o", "", "the JSON Lines `file` for the results")
	f.StringVarP(&f.prompt.Model, "model", "m", "", "the model's `name`, repository or folder (default: as the rows say, or the only one)")
	f.StringVarP(&f.prompt.Text, "prompt", "p", "", "a `template` for plain rows, with their fields in braces")
	f.StringVar(&f.promptFile, "prompt-file", "", "read the template from this `file`")
	f.StringVar(&f.prompt.System, "system", "", "a `template` for the system prompt")
	f.StringVar(&f.systemFile, "system-file", "", "read that from this `file`")
	f.StringVar(&f.prompt.OutputField, "output-field", "response", "the `field` that plain rows gain")
	f.StringVar(&f.prompt.IDField, "id-field", "id", "the `field` that no two plain rows may share; '' for none")
	f.StringVar(&f.prompt.API, "api", "chat", "the `route` for plain rows: chat, completions or embeddings")
	f.Float64("temperature", 0, "sample at this `temperature`")
	f.Float64("top-p", 0, "sample from this `share` of the probability")
	f.Uint("max-tokens", 0, "end each answer after `N` tokens")
	f.Int64("seed", 0, "sample with this `seed`")
	f.StringVar(&f.body, "body", "", "further fields for every request, as a `JSON` object")
	f.IntVar(&f.job.Limit, "limit", 0, "do only the first `N` rows; a later run goes on from there")
	f.StringVar(&f.shard, "shard", "0/1", "do only part `I/N` of the rows, counting from 0")
	f.IntVar(&f.job.MaxFailed, "max-failed", 0, "count the output as complete with up to `N` failed rows")
	f.BoolVar(&f.job.Overwrite, "overwrite", false, "discard the output and start afresh")
	f.BoolVar(&f.private, "private", false, "start a launcher even if the daemon serves the model, as the flags below also do")
	f.launcher = addModelFlags(cmd)
	_ = f.MarkHidden("name") // no client is there to use it

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		f.job.Inputs = append(f.job.Inputs, args...) // the rest of what a shell makes of -i *.jsonl
		if err := f.complete(); err != nil {
			return usageError{err}
		}
		err := a.batch(cmd.Context(), f)
		if errors.As(err, new(batch.Refusal)) {
			return usageError{err}
		}
		return err
	}
	return cmd
}

// complete checks the flags, and makes the job of them.
func (f *batchFlags) complete() (err error) {
	switch {
	case !f.Changed("input") || f.job.Output == "":
		return errors.New("name the input with -i and the output with -o; see `launcherctl batch --help`")
	case f.Changed("limit") && f.job.Limit < 1 || f.job.MaxFailed < 0:
		return errors.New("--limit is at least 1, and --max-failed at least 0")
	}
	if f.job.Shard, err = batch.ParseShard(f.shard); err != nil {
		return fmt.Errorf("--shard: %w", err)
	}
	if f.prompt.Body, err = f.fields(); err != nil {
		return err
	}
	if !f.anyOf("prompt", "prompt-file") {
		if f.anyOf("system", "system-file", "output-field", "id-field", "api") {
			return errors.New("--system, --output-field, --id-field and --api are for plain rows, which need a --prompt")
		}
		f.job.Form = batch.Requests{Settings: f.prompt.Settings}
		return nil
	}
	if err := cmp.Or(f.readTemplate("prompt", f.promptFile, &f.prompt.Text), f.readTemplate("system", f.systemFile, &f.prompt.System)); err != nil {
		return err
	}
	f.prompt.IDRequired = f.Changed("id-field") && f.prompt.IDField != ""
	f.job.Form, err = f.prompt.Form()
	return err
}

func (f *batchFlags) anyOf(names ...string) bool { return slices.ContainsFunc(names, f.Changed) }

func (f *batchFlags) readTemplate(flag, path string, text *string) (err error) {
	switch {
	case !f.Changed(flag + "-file"):
	case f.Changed(flag):
		err = fmt.Errorf("give --%s or --%[1]s-file, not both", flag)
	default:
		*text, err = rows.ReadText(path)
	}
	return err
}

// fields returns what the sampling flags and --body add to every request.
func (f *batchFlags) fields() (rows.Object, error) {
	var body map[string]json.RawMessage
	if err := json.Unmarshal([]byte(cmp.Or(f.body, "{}")), &body); err != nil || body == nil {
		return nil, fmt.Errorf(`--body is a JSON object, as in '{"top_k": 20}', and %.100q is not`, f.body)
	} else if body["model"] != nil {
		return nil, errors.New("the model goes after --model, not in --body")
	}
	for flag, field := range sampling {
		if f.Changed(flag) {
			text := f.Lookup(flag).Value.String()
			if number, _ := strconv.ParseFloat(text, 64); math.IsNaN(number) || math.IsInf(number, 0) {
				return nil, fmt.Errorf("--%s is a number, not %s", flag, text)
			}
			body[field] = json.RawMessage(text)
		}
	}
	text, err := json.Marshal(body) // in order and without spaces, so that the same settings are the same text
	return rows.Members(string(text)), err
}

func (a *app) batch(ctx context.Context, f *batchFlags) error {
	for _, input := range f.job.Inputs {
		if batch.Unfinished(input) {
			fmt.Fprintf(a.log, "warning: %s is the output of a batch that is not complete\n", input)
		}
	}
	run, source, err := a.openBatch(ctx, f)
	if err != nil {
		return err
	}
	if run.Pending() > 0 {
		err = a.sendBatch(ctx, run, source)
	}
	summary, closeErr := run.Close(err == nil)
	if err = cmp.Or(err, closeErr); err != nil && summary.Seconds == 0 { // it never began
		return err
	}
	printErr := a.print(summary, func(w io.Writer) { printSummary(w, summary) })
	switch {
	case err != nil:
		return cmp.Or(ctx.Err(), err)
	case summary.Failed > f.job.MaxFailed:
		return exitStatus(1)
	}
	return printErr
}

// openBatch does all that can be done without a model running.
func (a *app) openBatch(ctx context.Context, f *batchFlags) (*batch.Run, batchSource, error) {
	p := a.progress()
	defer p.Done()
	survey, err := f.job.Survey(ctx, p.Set)
	if err != nil {
		return nil, batchSource{}, err
	}
	for _, input := range survey.Empty {
		p.Println("warning: " + input + " has no rows")
	}
	source, err := a.chooseSource(ctx, f, survey.Models)
	if err != nil {
		return nil, source, err
	}
	run, err := survey.Open(ctx, source.choices, p.Set)
	return run, source, err
}
