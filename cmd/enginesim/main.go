// Enginesim stands in for the vllm executable: "enginesim serve MODEL [flags]"
// serves simulated replies, with faults on cue. See docs/simulator.md.
package main

import (
	"os"

	"launcherd/internal/sim/server"
)

func main() { os.Exit(server.Main(os.Args[1:])) }
