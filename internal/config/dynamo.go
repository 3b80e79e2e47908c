package config

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"launcherd/internal/engine/dynamo"
	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
)

const etcdPort = "2379"

// dynamosPython matches a command, a word to a line, that ends in a Python with nothing to run or with one of Dynamo's modules.
var dynamosPython = regexp.MustCompile(`(^|[/\n])python[\d.]*(\n-m\ndynamo\..*)?$`)

// etcd reads URLs, which may come as ETCD_ENDPOINTS has them, and without a scheme or a port.
func (v value) etcd() (urls []string) {
	for _, item := range v.items() {
		for text := range strings.SplitSeq(item.trimmed(), ",") {
			if text = strings.TrimSpace(text); !strings.Contains(text, "://") {
				text = "http://" + text
			}
			switch u, err := url.Parse(text); {
			case err == nil && u.User != nil:
				v.errorf("%s holds a login: put ETCD_AUTH_USERNAME and ETCD_AUTH_PASSWORD in the runtime's env_file", v.name())
			case err != nil || u.Scheme != "http" && u.Scheme != "https" || !isHost(u.Hostname()) || strings.Trim(u.Path, "/") != "":
				v.errorf(`%s must be a list of URLs such as "http://10.0.0.1:2379"`, v.name()) // without the text, which may hold a password
			default:
				urls = append(urls, u.Scheme+"://"+net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), etcdPort)))
			}
		}
	}
	if len(v.items()) == 0 {
		v.errorf("%s is empty: list some URLs, or remove it to keep to this node", v.name())
	}
	return urls
}

func (v value) ownAddress() string {
	ip, err := netip.ParseAddr(strings.Trim(v.trimmed(), "[]"))
	if err != nil || ip.IsUnspecified() {
		v.mustBe(`the IP address at which the other nodes reach this one, such as "10.0.0.2"`)
		return ""
	}
	return ip.String()
}

func (r *runtime) settleKind(table value) {
	if !r.isDynamo {
		onlyForDynamo(`add kind = "dynamo"`, table.at("etcd"), table.at("address"))
		if command := table.at("command"); dynamosPython.MatchString(strings.Join(r.Command, "\n")) {
			command.errorf("%s is a Python, which cannot be told to `serve`: for Dynamo name only that and add kind = \"dynamo\", or else name the `vllm` beside it", command.name())
		}
		return
	}
	r.Transport = "tcp"
	switch command := table.at("command"); {
	case !command.given():
		table.errorf(`%s does not say where Dynamo is, and launcherd does not install it: add command = "/path/to/environment/bin/python"`, table.name())
	case slices.Contains(r.Command, "-m") || len(r.Command) > 0 && filepath.Base(r.Command[0]) == "vllm":
		command.errorf("%s must be the Python of Dynamo's environment, and launcherd adds the module: name only that", command.name())
	}
	if v := table.at("transport"); v.given() {
		v.errorf("%s is only for vLLM, since Dynamo listens on TCP alone: remove it", v.name())
	}
	if v := table.at("address"); v.given() && !table.at("etcd").given() {
		v.errorf("%s is how other nodes reach this one, and without etcd there are none: add that, or remove this", v.name())
	}
	refuseVariables(table, r.env)
}

func onlyForDynamo(mend string, values ...value) {
	for _, v := range values {
		if v.given() {
			v.errorf("%s is only for a Dynamo runtime: remove it, or %s", v.name(), mend)
		}
	}
}

func refuseVariables(table value, env fleet.Env) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if mend := dynamo.VariableMend(name); mend != "" {
			table.errorf("%s cannot set %s: %s", table.name(), name, mend)
		}
	}
}

func refuseFlags(v value, faults []dynamo.Fault) {
	for _, f := range faults {
		v.errorf("%s: %s cannot be given to Dynamo: %s", v.name(), f.Flag, f.Mend)
	}
}

// settleDynamo takes the keys that only a model on a Dynamo runtime has.
func (m *model) settleDynamo(r *runtime) {
	prefill, events, frontendArgs := m.table.at("prefill"), m.table.at("routing").at("kv_events"), m.table.at("frontend_args")
	if !r.isDynamo {
		onlyForDynamo("name one as the model's runtime", prefill, events, frontendArgs)
		return
	}
	m.Dynamo = &m.dynamo
	m.Dynamo.Etcd, m.Dynamo.Address, m.Dynamo.KVEvents = r.etcd, r.address, m.Dynamo.KVEvents || !events.given()
	if strings.Contains(m.Name, ",") {
		m.table.errorf("Dynamo would take the name %q for several: choose one without a comma", m.Name)
	}
	if v := m.table.at("most_model_len"); v.given() {
		v.errorf("%s needs the gateway to choose the worker, and here Dynamo does: remove it, or use a vLLM runtime", v.name())
	}
	refuseFlags(m.table.at("args"), dynamo.WorkerFaults(m.Args))
	refuseFlags(frontendArgs, dynamo.FrontendFaults(m.Dynamo.FrontendArgs))
	own := maps.Clone(m.Env)
	maps.DeleteFunc(own, func(name string, _ fleet.Value) bool { _, reported := r.env[name]; return reported })
	refuseVariables(m.table, own)
	if prefill.given() {
		m.settlePrefill(prefill)
	}
}

func (m *model) settlePrefill(table value) {
	p, args := &m.prefill, table.at("args")
	own, errs := vllm.ReadFlags(p.Args, m.Dir)
	for _, err := range errs {
		args.errorf("%s: %v", args.name(), err)
	}
	if own.Flags.TensorParallel+own.Pipeline+own.Data+own.LocalData+own.Context > 0 {
		args.errorf("%s has a parallel size: remove it; the roles may differ only in prefill.tensor_parallel", args.name())
	}
	if own.ServedNames != nil || own.HubToken.Text != "" {
		args.errorf("%s has served names or a token, which are the whole model's: move them to its args", args.name())
	}
	refuseFlags(args, dynamo.WorkerFaults(p.Args))

	both, _ := vllm.ReadFlags(slices.Concat(m.Args, own.Args), m.Dir) // the faults of each have been reported
	p.Args, p.Flags, p.Replicas, p.Tensor = own.Args, both.Flags, max(p.Replicas, 1), cmp.Or(p.Tensor, m.Parallel.Tensor)
	p.Flags.Speculates = p.Flags.Speculates || m.Flags.Speculates
	m.Dynamo.Prefill = p
}
