//go:build real

package host

import "testing"

func TestAJobOpensOnlyItsOwnGPUs(t *testing.T) {
	c := bootCluster(t, site{minors: "2,3,0,1"})
	job := c.submit("alice", "--gres=gpu:1", "--wrap", "cat /dev/nvidia2 /dev/nvidia0; launcherctl devices")
	c.awaitOutput("alice", job, "Fake GPU")
	equal(t, "state", c.awaitEnd(job), "COMPLETED")
	contains(t, c.output("alice", job), "nvidia2: No such device", "nvidia0: Operation not permitted")
}
