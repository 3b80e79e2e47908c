# Read by build.sh, in a folder where stage.sh has filled usr/ and packaging/ is linked.
name: launcherd
version: ${VERSION}
version_schema: none
arch: ${ARCH}
section: net
maintainer: ${MAINTAINER}
description: |-
  serve language models from this node's GPUs
  launcherd places vLLM workers on the best-connected groups of a server's GPUs,
  keeps them alive, and serves every model on one OpenAI-compatible endpoint
  that keeps the engines full but never flooded.

  vLLM is installed separately, for example by "launcherctl runtime install".
depends: ["libc6 (>= ${GLIBC})", passwd]
# What `launcherctl runtime install` and vLLM's own compilers need, and the mends that `apply` prints.
recommends: [acl, ca-certificates, gcc, libc6-dev, python3-dev, python3-venv]
contents:
  - {src: usr, dst: /usr, type: tree}
  - {src: packaging/systemd/*.service, dst: /lib/systemd/system/, file_info: {mode: 0644}}
  - {src: packaging/launcherd.toml, dst: /etc/launcherd/launcherd.toml, type: config, file_info: {mode: 0644}}
  - {dst: /etc/launcherd/conf.d, type: dir, file_info: {mode: 0755}}
  - {src: packaging/deb/needrestart.conf, dst: /etc/needrestart/conf.d/launcherd.conf, type: config, file_info: {mode: 0644}}
scripts:
  postinstall: packaging/deb/postinst
  preremove: packaging/deb/prerm
  postremove: packaging/deb/postrm
