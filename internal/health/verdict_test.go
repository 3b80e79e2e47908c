package health

import (
	"strings"
	"testing"

	"launcherd/internal/fleet"
)

func TestOnlyFaultsOfTheGPUQuarantineIt(t *testing.T) {
	want := map[int]remedy{79: reboot}
	for _, code := range []int{48, 64, 95, 140, 46, 62, 109, 110, 119, 120, 136, 143, 155, 156, 158} {
		want[code] = reset
	}
	for code := range 1000 {
		if got := judgeXid(code, ""); got.remedy != want[code] {
			t.Errorf("%s: the remedy is %q, want %q", got.cause, got.remedy, want[code])
		}
	}
}

func TestEachXidHasOneMeaning(t *testing.T) {
	for _, rule := range xidRules {
		for _, code := range rule.codes {
			equal(t, ruleFor(code).means, rule.means)
		}
	}
	mentions(t, judgeXid(999, "").cause, "Xid 999", "does not know")
}

func TestTheDriverOverrulesATimeoutButNotDamage(t *testing.T) {
	for _, c := range []struct {
		code    int
		advised fleet.Recovery
		want    remedy
	}{
		{109, fleet.NeedsNothing, none},
		{119, fleet.NeedsReset, reset},
		{119, fleet.NeedsReboot, reboot},
		{119, "8", reset},
		{48, fleet.NeedsNothing, reset},
		{79, fleet.NeedsNothing, reboot},
		{13, fleet.NeedsReboot, none}, // the readings quarantine it, for their own reason
	} {
		if got := judgeXid(c.code, c.advised).remedy; got != c.want {
			t.Errorf("Xid %d, then %q: the remedy is %q, want %q", c.code, c.advised, got, c.want)
		}
	}
}

func TestReadingsAreJudged(t *testing.T) {
	for h, want := range map[fleet.Health]struct {
		remedy  remedy
		warning string
	}{
		{}: {},
		{Recovery: fleet.NeedsNothing, RemappedRows: 4}: {},
		{Lost: true}:                                    {remedy: reboot},
		{Recovery: fleet.NeedsReset}:                    {remedy: reset},
		{Recovery: fleet.NeedsReboot}:                   {remedy: reboot},
		{Recovery: fleet.NeedsReset, RemapFailed: true}: {remedy: replace},
		{Uncorrected: 2}:                                {warning: "2 uncorrectable memory errors"},
		{RemapPending: true}:                            {warning: "safe to use"},
		{FabricFailed: true}:                            {warning: "NVLink fabric"},
		{Recovery: fleet.NeedsIMEX}:                     {warning: "IMEX"},
		{Recovery: "8"}:                                 {warning: "action 8"},
	} {
		warning := strings.Join(Warnings(h), "\n")
		if got := judge(h).remedy; got != want.remedy || !strings.Contains(warning, want.warning) || (warning == "") != (want.warning == "") {
			t.Errorf("%+v: got %q and %q, want %+v", h, got, warning, want)
		}
	}
}
