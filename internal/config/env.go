package config

import (
	"regexp"
	"slices"
	"strings"

	"github.com/joho/godotenv"

	"launcherd/internal/fleet"
)

var (
	envName    = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	assignment = regexp.MustCompile(`^[A-Za-z_]\w*=`)
)

// reservedEnv holds the variables that would undo launcherd's own work on a worker, each with its mend.
var reservedEnv = map[string]string{
	"CUDA_VISIBLE_DEVICES":    "launcherd sets it for each worker: remove it, and choose GPUs with the model's devices key",
	"TPU_VISIBLE_CHIPS":       "launcherd sets it for each worker: remove it, and choose chips with the model's devices key",
	"VLLM_TPU_MOST_MODEL_LEN": "most releases ignore it: remove it, and set the model's most_model_len",
	"VLLM_API_KEY":            "a worker is private, and a key would shut the gateway out of it: remove it, and give clients a key with `launcherctl key add` or [keys.NAME]",
}

func (v value) env(reserved map[string]string) fleet.Env {
	env := fleet.Env{}
	for _, entry := range v.entries() {
		name := entry.leaf()
		text, ok := entry.scalar()
		if on, isBool := entry.data.(bool); isBool {
			// vLLM and NCCL read their switches as integers, and the hub's library takes those too.
			text, ok = map[bool]string{false: "0", true: "1"}[on], true
		}
		switch {
		case !envName.MatchString(name):
			entry.errorf("%s: a variable's name takes only letters, digits and _, and no digit first", v.name())
		case reserved[name] != "":
			entry.errorf("%s cannot be set: %s", entry.name(), reserved[name])
		case entry.strayed():
		case !ok:
			entry.mustBe("a string, a number or a boolean")
		default:
			env.Set(name, text)
		}
	}
	return env
}

// strayed reports a key of launcherd's that has slipped under the heading of a
// table that takes any key, where it would otherwise do nothing.
func (v value) strayed() bool {
	if !slices.Contains(leaves(), v.leaf()) {
		return false
	}
	v.errorf("%s is in the wrong table: it belongs %s", v.name(), strings.Join(homesOf(v.leaf()), " or "))
	return true
}

// envFile reads NAME=value lines, all as secrets.
func (v value) envFile(reserved map[string]string) fleet.Env {
	file := v.path()
	if file == "" {
		return nil
	}
	text, err := v.report.files.read(file)
	if err != nil {
		v.errorf("%s: cannot read %s: %v", v.name(), file, cause(err))
	}
	env := fleet.Env{}
	for i, line := range strings.Split(text, "\n") {
		name, secret, ok := parseEnvLine(line)
		switch {
		case !ok:
			v.report.add(Problem{file, i + 1, "expected NAME=value on one line, with any quotes closed"})
		case reserved[name] != "":
			v.report.add(Problem{file, i + 1, name + " cannot be set: " + reserved[name]})
		case name != "":
			env[name] = fleet.Value{Text: secret, Secret: true}
		}
	}
	return env
}

// parseEnvLine returns no name for a blank line or a comment. It drops
// godotenv's errors, which quote the text, and hides each $ from it behind a
// NUL, because it would replace the $WORD in a password with nothing.
func parseEnvLine(line string) (name, text string, ok bool) {
	variables, err := godotenv.Unmarshal(strings.ReplaceAll(line, "$", "\x00"))
	if err != nil || len(variables) > 1 || strings.Contains(line, "\x00") {
		return "", "", false
	}
	for name, text := range variables {
		return name, strings.ReplaceAll(text, "\x00", "$"), envName.MatchString(name)
	}
	return "", "", true
}
