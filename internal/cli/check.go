package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"launcherd/internal/config"
	"launcherd/internal/engine/container"
	"launcherd/internal/fleet"
	"launcherd/internal/paths"
	"launcherd/launcher"
)

type verdict struct {
	Valid    bool            `json:"valid"`
	Errors   config.Problems `json:"errors"`
	Warnings config.Problems `json:"warnings"`
	summary  string
}

func (a *app) checkCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "check",
		Short:   "Find every error in the configuration",
		Long:    "Find every error in the configuration, and check that its models fit this node\nwhen nothing else uses it. It needs no daemon. The exit status is 2 if there is an error.",
		Example: "  launcherctl check\n  launcherctl check --config new.toml --json",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			v, err := a.check(cmd.Context())
			if err != nil {
				return err
			}
			v.Valid = len(v.Errors) == 0
			err = a.print(v, func(w io.Writer) {
				for _, warning := range v.Warnings {
					warning.Message = "warning: " + warning.Message
					fmt.Fprintln(a.log, warning)
				}
				if v.Valid {
					fmt.Fprintln(w, v.summary)
				}
			})
			if err == nil && !v.Valid {
				return v.Errors
			}
			return err
		},
	}
}

func (a *app) check(ctx context.Context) (verdict, error) {
	v := verdict{Errors: config.Problems{}, Warnings: config.Problems{}}
	c, options, err := a.loadNode()
	if problems, ok := errors.AsType[config.Problems](err); ok {
		v.Errors = problems
		return v, nil
	} else if err != nil {
		return v, err
	}
	v.Warnings = append(append(v.Warnings, c.Warnings...), missingGrants(c)...)
	v.summary = fmt.Sprintf("%s is valid: %s", c.Path, english.Plural(len(c.Models), "model", ""))

	preview, err := launcher.Check(ctx, options)
	if err != nil {
		v.Warnings = append(v.Warnings, config.Problem{Message: fmt.Sprintf("placement is not checked: %v", err)})
		return v, ctx.Err()
	}
	v.Errors, v.Warnings = locate(c, preview.Unplaced), append(v.Warnings, locate(c, preview.Warnings)...)
	v.summary += ", " + english.Plural(len(preview.Workers), "worker", "")
	return v, nil
}

// missingGrants tells what the service has yet to be allowed, for the container engines that its models use.
func missingGrants(c *config.Config) (problems config.Problems) {
	told := map[fleet.ContainerEngine]bool{}
	for _, m := range c.Models {
		image := m.Runtime.Container
		if c.Path != paths.SystemConfig || image == nil || told[image.Engine] {
			continue
		}
		told[image.Engine] = true
		grant := container.GrantFor(image.Engine)
		if _, err := os.Stat(grant.File); err != nil {
			problems = append(problems, config.Problem{Message: fmt.Sprintf("the service is not allowed to use %s, as runtime %q does. You can allow it, but %s:\n    %s",
				image.Engine, m.Runtime.Name, grant.Risk, strings.Join(grant.Commands, "\n    "))})
		}
	}
	return problems
}
