package doctor

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"launcherd/internal/api"
	"launcherd/internal/config"
	"launcherd/internal/events"
	"launcherd/internal/fleet"
)

// This file is the list of what a bundle may hold. Each field is named, so one that is added elsewhere stays out.

type object = map[string]any

func each[In, Out any](items []In, f func(In) Out) []Out {
	out := make([]Out, len(items))
	for i, item := range items {
		out[i] = f(item)
	}
	return out
}

func sharedFinding(f Finding) Finding {
	return Finding{Area: f.Area, Level: f.Level, Message: f.Message, Mend: f.Mend, Commands: f.Commands}
}

func sharedRuntime(r runtime) object {
	return object{"name": r.Name, "program": r.program, "packages": r.Packages, "torch_cuda": r.CUDA, "container": r.engine}
}

func sharedDevice(d fleet.Device) object {
	return object{
		"index": d.Index, "name": d.Name, "uuid": d.UUID, "bus_id": d.BusID, "minor": d.Minor, "capability": d.Capability, "files": d.Files,
		"memory_bytes": d.Memory, "free_bytes": d.Free, "mig": d.MIG, "numa": d.NUMA, "links": d.Links, "health": d.Health, "hold": d.Hold,
		"processes": each(d.Processes, func(p fleet.Process) object { return object{"pid": p.PID, "memory_bytes": p.Memory} }),
	}
}

func sharedStatus(s api.Status) object {
	worker := func(w api.Worker) object {
		return object{
			"id": w.ID, "role": w.Role, "state": w.State, "detail": w.Detail, "since": w.Since, "devices": w.Devices, "attempt": w.Attempt, "revision": w.Revision,
			"restarts": w.Restarts, "failed_starts": w.FailedStarts, "in_flight": w.InFlight, "blocked": w.Blocked, "error": w.Error,
		}
	}
	model := func(m api.Model) object {
		return object{
			"name": m.Name, "state": m.State, "window": m.Window, "in_flight": m.InFlight, "queued": m.Queued, "signal": m.Signal,
			"tuned": m.Tuned != nil, "workers": each(m.Workers, worker),
		}
	}
	plugin := func(p fleet.PluginState) object {
		return object{"name": p.Name, "state": p.State, "restarts": p.Restarts, "calls": p.Calls, "fallbacks": p.Fallbacks}
	}
	return object{
		"version": s.Version, "endpoints": s.Endpoints, "notice": s.Configuration.Notice, "inventory_error": s.Inventory.Error,
		"models": each(s.Models, model), "plugins": each(s.Plugins, plugin),
	}
}

// ownWords are the kinds of event whose messages quote no file, plugin, client or engine that has served.
var ownWords = strings.Fields(`starting ready draining stopped failed crashed hung evicted resumed adopted unplaced memory shared-memory
	offline hardware health xid quarantine cordon uncordon lease applied rolled-back`)

func sharedEvent(e events.Entry) object {
	shared := object{"time": e.Time, "kind": e.Kind, "model": e.Model, "worker": e.Worker, "attempt": e.Attempt, "in_flight": e.InFlight, "trouble": e.Trouble}
	if slices.Contains(ownWords, e.Kind) {
		shared["message"] = e.Message
	}
	return shared
}

// sharedConfig also shows the redactor each value that it leaves out.
func sharedConfig(c *config.Config, r *redactor) object {
	commandLine := func(words []string) []string {
		return slices.Concat(words[:min(1, len(words))], r.args(words[min(1, len(words)):]))
	}
	model := func(m fleet.Model) object {
		r.hide(m.Speculative)
		shared := object{
			"name": m.Name, "model": m.Source, "aliases": m.Aliases, "runtime": m.Runtime.Name, "command": commandLine(m.Runtime.Command), "transport": m.Runtime.Transport,
			"replicas": m.Replicas, "parallel": m.Parallel, "devices": m.Devices, "memory": m.Memory, "most_model_len": m.Split.MostLen,
			"args": r.args(m.Args), "env": r.env(m.Env), "speculative_tokens": gjson.Get(m.Speculative, "num_speculative_tokens").Int(),
			"on_demand": m.OnDemand, "stall_timeout": m.StallTimeout.String(), "limits": m.Limits, "plugin": m.Plugin,
			"stages": each(m.Stages, func(s fleet.Stage) string { return s.Name }),
		}
		if c := m.Runtime.Container; c != nil {
			shared["container"] = object{"engine": c.Engine, "image": c.Image, "args": r.args(c.Args), "mounts": c.Mounts}
		}
		if d := m.Dynamo; d != nil {
			shared["dynamo"] = object{"etcd": d.Etcd, "kv_events": d.KVEvents, "frontend_args": r.args(d.FrontendArgs)}
			if p := d.Prefill; p != nil {
				shared["prefill"] = object{"replicas": p.Replicas, "tensor_parallel": p.Tensor, "args": r.args(p.Args)}
			}
		}
		return shared
	}
	plugin := func(p fleet.Plugin) object {
		return object{"name": p.Name, "command": commandLine(p.Command), "env": r.env(p.Env)}
	}
	return object{
		"path": c.Path, "state_dir": c.StateDir, "control_socket": c.ControlSocket, "topology": c.Topology,
		"listen": c.Gateway.Listen, "max_body": c.Gateway.MaxBody, "tls": c.Gateway.TLSCert != "", "keys": len(c.Access.Keys),
		"metrics_host": c.Metrics.Host, "metrics_first_port": c.Metrics.FirstPort,
		"models": each(c.Models, model), "plugins": each(c.Plugins, plugin),
	}
}
