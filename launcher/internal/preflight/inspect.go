package preflight

import (
	"launcherd/internal/engine/container"
	"launcherd/internal/engine/vllm"
	"launcherd/internal/fleet"
	"launcherd/internal/modelinfo"
)

// Paths is the part of Run that only looks. It returns an error for each path that the worker could not use.
func Paths(m fleet.Model, command fleet.Command, image *container.Run, env fleet.Env) []error {
	c := check{
		runtime: m.Runtime, image: image, loading: vllm.LoadingIn(m, command),
		dir: command.Dir, env: env, files: modelinfo.NewFiles(env, command.Dir), progress: func(string) {},
	}
	if joined, ok := c.paths().(interface{ Unwrap() []error }); ok { //nolint:errorlint // it is what errors.Join made
		return joined.Unwrap()
	}
	return nil
}

// StateFolder says why this user could not keep a launcher's records in dir.
func StateFolder(dir string) error {
	n := need{"the state folder", dir, writing, "point state_dir at another folder"}
	if o := n.obstacle(); o != nil {
		return n.explain(*o, sceneOf(*o))
	}
	return nil
}
