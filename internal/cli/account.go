package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"launcherd/internal/config"
	"launcherd/internal/paths"
	"launcherd/internal/systemd"
)

// serviceAccount returns the user that the service runs as, who owns its state
// folder. It is nil unless that is what the configuration in use is for.
func (a *app) serviceAccount() *user.User {
	var state syscall.Stat_t
	if a.configFile() != paths.SystemConfig || syscall.Stat(paths.SystemState, &state) != nil || state.Uid == 0 {
		return nil
	}
	account, _ := user.LookupId(strconv.Itoa(int(state.Uid)))
	return account
}

// asService makes a command see the service's configuration as the service will:
// with its runtimes and model cache and, where root runs it, only its rights.
func (a *app) asService(cmd *cobra.Command) *cobra.Command {
	cmd.PreRunE = func(*cobra.Command, []string) error {
		account := a.serviceAccount()
		if account == nil {
			return nil
		}
		if takeEnvironment(account); os.Geteuid() != 0 {
			return nil
		}
		if err := takeRights(account); err != nil {
			return fmt.Errorf("cannot act as the service's user, %s: %w", account.Username, err)
		}
		return nil
	}
	return cmd
}

func takeEnvironment(account *user.User) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); callersOwn.MatchString(name) {
			os.Unsetenv(name)
		}
	}
	os.Setenv("HOME", account.HomeDir)
	os.Setenv("PATH", paths.SystemPath)
	for _, entry := range unitSetting("Environment") {
		name, text, _ := strings.Cut(entry, "=")
		os.Setenv(name, text)
	}
	for _, file := range append([]string{paths.SystemEnv}, unitSetting("EnvironmentFiles")...) {
		text, _ := os.ReadFile(file) // it is optional, and may be for root's eyes only
		for name, value := range systemd.ParseEnvironment(string(text)) {
			os.Setenv(name, value)
		}
	}
}

// callersOwn matches the variables that would lead away from the service's caches and token.
var callersOwn = regexp.MustCompile(`^(XDG|HF|HUGGING_?FACE|TRANSFORMERS|VLLM)_`)

// unitSetting returns the words of a setting of the service's, drop-ins included. Where systemd does not run there are none.
func unitSetting(name string) []string {
	text, _ := exec.Command("systemctl", "show", "--value", "--property", name, "launcherd").Output()
	words, _ := config.SplitArgs(strings.NewReplacer(" (ignore_errors=yes)", "", " (ignore_errors=no)", "").Replace(string(text)))
	return words
}

func takeRights(account *user.User) error {
	if err := takeGroups(account); err != nil {
		return err
	}
	return syscall.Setuid(numericID(account.Uid))
}

func takeGroups(account *user.User) error {
	names, err := account.GroupIds()
	if err != nil {
		return err
	}
	for _, name := range unitSetting("SupplementaryGroups") { // such as Docker's
		if group, err := user.LookupGroup(name); err == nil {
			names = append(names, group.Gid)
		}
	}
	groups := make([]int, len(names))
	for i, name := range names {
		groups[i] = numericID(name)
	}
	return errors.Join(syscall.Setgroups(groups), syscall.Setgid(numericID(account.Gid)))
}

// numericID reads an ID from package user, which on Linux is always a number.
func numericID(id string) int {
	n, _ := strconv.Atoi(id)
	return n
}

// runtimesFolder returns where a runtime goes unless --dir says. What root installs
// for the service must be readable by it, and built on a Python that it can reach.
func (a *app) runtimesFolder() string {
	if os.Geteuid() != 0 || a.serviceAccount() == nil {
		return paths.UserRuntimes()
	}
	syscall.Umask(0o022)
	os.Setenv("PATH", paths.SystemPath+":"+os.Getenv("PATH"))
	return paths.SystemRuntimes
}
