package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"launcherd/internal/docpage"
	"launcherd/internal/golden"
)

func TestGeneratedReferenceOfCommands(t *testing.T) {
	t.Setenv("HOME", t.TempDir()) // the page is the same for every user
	root := Commands()
	index, sections := [][]string{{"Purpose", "Command", "Does"}}, ""
	for _, group := range root.Groups() {
		purpose := strings.TrimSuffix(group.Title, ":")
		for _, top := range root.Commands() {
			if top.GroupID != group.ID {
				continue
			}
			for _, cmd := range leavesOf(top) {
				name := strings.TrimPrefix(cmd.CommandPath(), "launcherctl ")
				index = append(index, []string{purpose, fmt.Sprintf("[`%s`](#%s)", name, strings.ReplaceAll(name, " ", "-")), cmd.Short})
				sections, purpose = sections+"\n## "+name+"\n\n"+helpOf(cmd), ""
			}
		}
	}
	golden.Part(t, "../../docs/launcherctl.md", "commands", docpage.Table(index)+"\nEvery command takes these flags:\n\n"+flagTable(root.PersistentFlags())+sections)
}

// leavesOf returns the commands at or below cmd that do something themselves.
func leavesOf(cmd *cobra.Command) (leaves []*cobra.Command) {
	if cmd.Hidden {
		return nil
	}
	if !cmd.HasSubCommands() {
		return []*cobra.Command{cmd}
	}
	for _, sub := range cmd.Commands() {
		leaves = append(leaves, leavesOf(sub)...)
	}
	return leaves
}

func helpOf(cmd *cobra.Command) string {
	text := fmt.Sprintf("`%s %s`\n\n%s\n", cmd.Parent().CommandPath(), cmd.Use, cmp.Or(cmd.Long, cmd.Short+"."))
	if cmd.Example != "" {
		text += "\n```sh" + strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n") + "\n```\n"
	}
	if flags := cmd.LocalNonPersistentFlags(); flags.HasAvailableFlags() {
		text += "\n" + flagTable(flags)
	}
	return text
}

func flagTable(flags *pflag.FlagSet) string {
	rows := [][]string{{"Flag", "Meaning"}}
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		value, usage := pflag.UnquoteUsage(f)
		name := strings.TrimSpace("--" + f.Name + " " + strings.ToUpper(value))
		if f.Shorthand != "" {
			name = "-" + f.Shorthand + ", " + name
		}
		if !slices.Contains([]string{"", "0", "0s", "false", "[]"}, f.DefValue) {
			usage += " (default " + f.DefValue + ")"
		}
		rows = append(rows, []string{"`" + name + "`", usage})
	})
	return docpage.Table(rows)
}
