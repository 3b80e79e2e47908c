package importer

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"launcherd/internal/fleet"
	"launcherd/internal/paths"
)

var (
	// setting matches the variables that are no secret for being in a file.
	setting = regexp.MustCompile(`^(HF|VLLM|NCCL|CUDA|TORCH|PYTORCH|TRITON|OMP|TPU|XDG)_|PATH$`)

	folderVariable = regexp.MustCompile(`^(HF_HOME|HF_HUB_CACHE|VLLM_CACHE_ROOT)$|_CACHE_DIR$`)
	sampleSecret   = regexp.MustCompile(`(?i)^<.*>$|^(hf_)?(your[_-].*|x{3,}|\.{3}|\*{3,})$`)
)

// settleEnv carries the variables. One that is not exported and stands for nothing can only have been meant for vLLM.
func (d *draft) settleEnv() {
	if old, ok := d.vars["HUGGING_FACE_HUB_TOKEN"]; ok {
		delete(d.vars, "HUGGING_FACE_HUB_TOKEN")
		if old.text == hole("HUGGING_FACE_HUB_TOKEN") {
			old.text = cmp.Or(d.Getenv("HUGGING_FACE_HUB_TOKEN"), old.text)
		}
		d.vars["HF_TOKEN"] = cmp.Or(d.vars["HF_TOKEN"], old)
		d.note("HUGGING_FACE_HUB_TOKEN", "is now HF_TOKEN")
	}
	if key, ok := d.vars["VLLM_API_KEY"]; ok {
		d.apiKeys = append(d.apiKeys, key.text)
	}
	var names []string
	for _, name := range slices.Sorted(maps.Keys(d.vars)) {
		v := d.vars[name]
		v.text = d.fill(name, v.text)
		if d.vars[name] = v; isSecret(name, v.text) && !hasHole(v.text) && !sampleSecret.MatchString(v.text) {
			d.secrets = append(d.secrets, v.text)
		}
		if assignment.MatchString(name+"=") && (v.exported || !d.used[name]) {
			names = append(names, name)
		}
	}
	d.settleDevices()
	for _, name := range names {
		d.carry(name, d.vars[name])
	}
	if d.box != nil {
		d.settleCaches()
	}
}

func isSecret(name, text string) bool {
	probe := fleet.Env{}
	probe.Set(name, text)
	return probe[name].Secret
}

// fill takes from launcherctl's own environment a variable that is passed on, and no other.
func (d *draft) fill(name, text string) string {
	self := hole(name)
	switch whole := holes.FindStringSubmatch(text); {
	case name == "PATH" && d.box == nil:
		return strings.ReplaceAll(text, self, paths.SystemPath)
	case strings.HasSuffix(name, "PATH") && name != "PATH" && text != self && strings.Contains(text, self):
		return strings.Trim(strings.ReplaceAll(text, self, ""), ":")
	case whole != nil && whole[0] == text && (text == self || isSecret(name, "")):
		return cmp.Or(d.Getenv(whole[1]), text)
	}
	return text
}

func (d *draft) carry(name string, v variable) {
	secret := isSecret(name, v.text) || d.holdsSecret(v.text)
	switch {
	case slices.Contains(deviceVariables, name):
	case name == "VLLM_API_KEY", v.text != "" && slices.Contains(d.apiKeys, v.text) && (d.used[name] || secret) && name != "HF_TOKEN":
		d.note(name, "left out: %s", ownKeys)
	case name == "VLLM_PORT":
		d.note(name, "left out: replicas would race for it")
	case d.used[name] && !secret && !setting.MatchString(name) && d.box == nil && !strings.HasSuffix(strings.ToUpper(name), "_PROXY"):
		d.note(name, "left out: it has been put in its place in the command")
	case secret && (hasHole(v.text) || v.text == "" || sampleSecret.MatchString(v.text)):
		d.note(name, "left out, as it has no real value here: if the model needs one, put it in a file and name that as `env_file`")
	case hasHole(v.text):
		d.note(name, "left out, as it %s: set it in `env`", unfilled(v.text))
	case name == "VLLM_TPU_MOST_MODEL_LEN":
		d.m.Counts["most_model_len"], _ = strconv.Atoi(v.text) // the configuration refuses a zero
		d.note(name, "is now most_model_len = %s", v.text)
	case secret || v.filed && !setting.MatchString(name):
		d.m.Env[name] = fleet.Value{Text: v.text, Secret: true}
	case folderVariable.MatchString(name):
		d.m.Env.Set(name, d.locate(v.text, isPath))
	case strings.HasSuffix(name, "PATH"):
		folders := strings.Split(v.text, ":")
		for i, folder := range folders {
			folders[i] = d.locate(folder, ifSpelled)
		}
		d.m.Env.Set(name, strings.Join(folders, ":"))
	case strings.Contains(v.text, ":"): // such as an address
		d.m.Env.Set(name, v.text)
	default:
		d.m.Env.Set(name, d.locate(v.text, ifSpelled))
	}
}

// deviceVariables each choose among the devices that the one before has left.
var deviceVariables = []string{"NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "TPU_VISIBLE_CHIPS"}

func (d *draft) settleDevices() {
	if d.box != nil && d.box.gpus != nil {
		d.choose(d.box.engine+"'s GPUs "+strings.Join(d.box.gpus, ","), d.box.gpus)
	}
	for i, name := range deviceVariables {
		if v, ok := d.vars[name]; ok && i == 0 && (d.box == nil || d.box.gpus != nil) {
			d.note(name, "left out: it chose nothing")
		} else if ok {
			d.choose(name+"="+v.text, strings.Split(v.text, ","))
		}
	}
	if d.deviceIDs != "" {
		d.choose("--device-ids "+d.deviceIDs, strings.Split(d.deviceIDs, ","))
	}
}

// choose narrows the devices to some of those that are left.
func (d *draft) choose(what string, items []string) {
	var chosen []int
	for _, item := range items {
		index, err := strconv.Atoi(strings.TrimSpace(item))
		if err != nil || index < 0 || d.unnumbered || d.m.Devices != nil && index >= len(d.m.Devices) {
			d.unnumbered = true
			d.note(what, "left out: launcherd chooses the GPUs, from those whose numbers are in `devices` if that is set")
			return
		}
		if d.m.Devices != nil {
			index = d.m.Devices[index]
		}
		chosen = append(chosen, index)
	}
	d.m.Devices = chosen
	d.note(what, "is now devices = %s; without that, launcherd chooses the best-connected", numbers(chosen))
}

// caches are where vLLM and the hub's library keep things below the home folder, unless a variable says otherwise.
var caches = []struct{ variable, folder string }{
	{"HF_HOME", ".cache/huggingface"}, {"HF_HUB_CACHE", ".cache/huggingface/hub"}, {"VLLM_CACHE_ROOT", ".cache/vllm"},
}

var homeFolder = regexp.MustCompile(`^(/root|/home/[^/]+)(/\.cache(/huggingface(/hub)?|/vllm)?)$`)

func (d *draft) isCache(m mount) bool { return homeFolder.MatchString(m.target) && !m.mapped }

// settleCaches names the host's side of each cache that was mounted, since a container of launcherd's has another home.
func (d *draft) settleCaches() {
	for _, m := range d.box.mounts {
		home := homeFolder.FindStringSubmatch(m.target)
		if home == nil {
			continue
		}
		what, named := m.source+":"+m.target, ""
		for _, cache := range caches {
			inside := path.Join(home[1], cache.folder)
			folder := path.Join(m.source, strings.TrimPrefix(inside, m.target))
			if _, set := d.m.Env[cache.variable]; !set && within(inside, m.target) && (named == "" || !within(folder, named)) && d.exists(folder) {
				d.m.Env.Set(cache.variable, folder)
				d.note(what, "is now %s in `env`", cache.variable)
				named = folder
			}
		}
		if named == "" && !m.mapped {
			d.note(what, "left out, as it holds no cache in use: the model has launcherd's own")
		}
	}
}
