package importer

import (
	"strings"
	"testing"
)

const unitFile = `[Unit]
Description=vLLM

[Service]
User=vllm
WorkingDirectory=/srv
EnvironmentFile=/etc/vllm.env
EnvironmentFile=-/etc/absent
Environment="VLLM_A=a b" CUDA_VISIBLE_DEVICES=1 NAME=loses
ExecStartPre=/bin/true
ExecStart=-/opt/v/bin/vllm serve ${NAME} \
# --enforce-eager \
    --chat-template t.jinja $MORE $UNSET \
; another comment
    --x '{"a": "100%% $$5\x41\s"}' --y=$NAME --z ${VLLM_A} --port ${PORT}
Restart=always
LimitNOFILE=9

[Install]
WantedBy=multi-user.target
`

func TestAUnitIsReadAsSystemdReadsIt(t *testing.T) {
	q := machine("/opt/v/bin/vllm", "", "/etc/vllm.env", "; ours\r\nNAME = org/m \r\nMORE=\"--seed \\\n'1 2'\"\nHF_TOKEN='"+secret+"'\nNCCL_B=it's #1\n")
	const want = `org/m --chat-template|/srv/t.jinja --seed|1 2 --x|{"a": "100% $5A "} --y=$NAME --z|a b devices=[1] NCCL_B=it's #1 VLLM_A=a b ` +
		`secret:HF_TOKEN=` + secret + ` runtime=[/opt/v/bin/vllm]`
	for _, text := range []string{unitFile, strings.ReplaceAll(unitFile, "\n", " \r\n"), "$ systemctl cat vllm [x]\n" + unitFile} {
		imports(t, q, "/etc/vllm.service", text, want,
			"User=vllm", "Restart left out", "ExecStartPre, LimitNOFILE left out", "/etc/absent", "$UNSET", "disable --now vllm.service")
	}
}

func TestAUnitIsFollowedThroughDropInsShellsScriptsAndContainers(t *testing.T) {
	q := machine("/u/v.service.d/o.conf", "[Service]\nExecStart=\nExecStart=vllm serve org/m", "/v/bin/vllm", "")
	imports(t, q, "/u/v.service", "[Service]\nExecStart=vllm serve org/old", "org/m")
	packaged := machine("/etc/systemd/system/v.service.d/b.conf", "[Service]\nEnvironment=A=etc", "/lib/systemd/system/v.service.d/b.conf", "[Service]\nEnvironment=B=1",
		"/lib/systemd/system/v.service.d/a.conf", "[Service]\nEnvironment=A=lib C=1", "/etc/systemd/system/v@.service.d/a.conf", "[Service]\nEnvironment=D=1")
	imports(t, packaged, "/lib/systemd/system/v.service", "[Service]\nExecStart=vllm serve org/m", "org/m A=etc C=1")
	imports(t, packaged, "/etc/systemd/system/multi-user.target.wants/v@m.service", "[Service]\nExecStart=vllm serve org/%i", "org/m D=1")
	const homes = "[Service]\nWorkingDirectory=~\nExecStart=vllm serve ./m --x %h ${HOME}\n"
	imports(t, q, "/etc/systemd/system/v.service", homes+"User=ann", "/home/ann/m --x|/root|/home/ann", "/home/ann/.cache/huggingface")
	imports(t, q, "/home/bob/.config/systemd/user/v.service", homes, "/home/bob/m --x|/home/bob|/home/bob")
	imports(t, q, "/u/v@m.service", "[Service]\nExecStart=vllm serve org/%i", "org/m")
	imports(t, q, "", "Environment=M=org/m\nExecStart=/bin/bash -c 'source /v/bin/activate && exec vllm serve $M'", "org/m runtime=[/v/bin/vllm]")
	imports(t, q, "", "[Service]\nEnvironment=HF_TOKEN="+secret+"\nExecStart=/usr/bin/docker run --name %n -e HF_TOKEN i org/m",
		"org/m secret:HF_TOKEN="+secret+" runtime=[docker i]")
	imports(t, machine("/run.sh", "#!/usr/bin/env bash\nvllm serve \"$@\""), "", "ExecStart=/run.sh org/m --x 'a b'", "org/m --x|a b", "/run.sh read now")
}

func TestUnderSudoACommandHasTheCallersHomeAndAUnitDoesNot(t *testing.T) {
	q := machine()
	q.Home, q.SudoHome = "/root", "/home/ann"
	imports(t, q, "", "vllm serve ~/m --x $HOME", "/home/ann/m --x|/home/ann")
	imports(t, q, "", "[Service]\nExecStart=vllm serve %h/m", "/root/m")
}

func TestABrokenUnitIsRefusedWithItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"Restart=always": "no ExecStart",
		"ExecStart=vllm serve a/b\n  --api-key " + secret: "lack its backslash",
		"ExecStart=vllm serve a/b\n  --api-key=" + secret: "lack its backslash",
		"ExecStart=vllm serve 'a/b":                       "never closed",
		"ExecStart=vllm serve ${M}":                       "needs $M",
		"ExecStart=vllm serve org/%i":                     "specifier_i",
		"Environment=A=b " + secret:                       "not NAME=value",
		"EnvironmentFile=/gone":                           "/gone",
		"EnvironmentFile=/bad":                            "/bad:2",
	} {
		refuses(t, machine("/bad", "A=1\nB='"+secret+"\n"), "[Service]\n"+text, want)
	}
}
