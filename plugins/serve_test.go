package plugins

import (
	"testing"

	"launcherd/internal/pluginhost/wire"
)

func TestAWorkersNumberIsTheEndOfItsID(t *testing.T) {
	got := workersOf(&wire.RouteRequest{Workers: []*wire.Worker{{Id: "m/0"}, {Id: "org/7/12"}}})
	if got[0].Replica != 0 || got[1].Replica != 12 {
		t.Errorf("got %+v", got)
	}
}
