package importer

import "testing"

func TestAVariableIsSplitWhereAShellSplitsIt(t *testing.T) {
	for text, want := range map[string]string{
		`A=; A="$A --eager"; vllm serve org/m --seed 1 $A`:          "org/m --seed|1 --eager",
		`A="--seed 1"; B=" --x 2"; vllm serve org/m $A$B`:           "org/m --seed|1 --x|2",
		`A=" "; B=; vllm serve org/m --seed 1 $A $B$B --x "$B"`:     "org/m --seed|1 --x|",
		`A='a  b'; B=$A; vllm serve org/m --x "$B" --y "${C:-$A}"`:  "org/m --x|a  b --y|a  b",
		`A=' a '; B=$A; export C=$A; vllm serve org/m --x "$B"`:     "org/m --x| a  C= a ",
		`A="$@"; vllm serve org/m $A --x ${B:-1 2} --y "${B:-1 2}"`: "org/m --x|1|2 --y|1 2",
	} {
		imports(t, machine(), "", text, want)
	}
}

func TestEveryWayToExportAVariableCounts(t *testing.T) {
	for _, text := range []string{"set -a; . .env; set +a", "set -euo allexport; HF_HOME=/d", "set -ae; HF_HOME=/d", "declare -x HF_HOME=/d"} {
		imports(t, machine("/proj/.env", "HF_HOME=/d"), "", text+"; mkdir -p $HF_HOME; vllm serve org/m", "org/m HF_HOME=/d")
	}
	imports(t, machine(), "", "set -a; set +a; HF_HOME=/d; mkdir -p $HF_HOME; vllm serve org/m", "org/m")
}

func TestWhatIsSetOnAConditionIsNotKnown(t *testing.T) {
	for _, condition := range []string{`[ -n "$X" ] &&`, `[[ -n $X ]] &&`, `test -z "$X" ||`, `[ -n "$X" ] && echo on &&`} {
		refuses(t, machine(), "A=; "+condition+` A="--eager"; vllm serve org/m $A`, "only a shell")
		imports(t, machine(), "", condition+" export VLLM_X=1; vllm serve org/m", "org/m", "VLLM_X left out")
	}
	imports(t, machine("/proj/.env", "VLLM_X=1"), "", "[ -f .env ] && . .env; cd /d && export A=1 && vllm serve org/m", "org/m A=1 VLLM_X=1")
}
