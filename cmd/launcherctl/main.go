// Command launcherctl looks at and drives a launcherd node.
package main

import (
	"os"

	"launcherd/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
