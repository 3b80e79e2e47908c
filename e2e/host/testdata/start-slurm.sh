#!/bin/bash
# Starts a Slurm cluster of one node, n1, in a box, with the users alice and bob.
#
#   start-slurm.sh MINORS [KEY=VALUE...]
#
# MINORS, such as 2,3,0,1, are the GPUs' device files in the order of gres.conf. Each KEY=VALUE replaces or adds a line of
# slurm.conf. No driver is behind the files: opening one fails with ENXIO where a job may use it, and with EPERM where not.
set -euo pipefail

IFS=, read -ra minors <<<"$1"
shift

useradd --create-home --shell /bin/bash alice
useradd --create-home --shell /bin/bash bob
echo "127.0.0.1 $(hostname)" >>/etc/hosts
# Slurm resolves addresses with AI_ADDRCONFIG, which finds nothing while 127.0.0.1 is the only one.
ip address add 127.0.0.2/8 dev lo

# Major 120 is set aside for local use, so a real GPU is never opened.
for minor in "${minors[@]}"; do
	mknod --mode 666 "/dev/nvidia$minor" c 120 "$minor"
	echo "Name=gpu File=/dev/nvidia$minor"
done >/etc/slurm/gres.conf
echo "Name=shard Count=$((2 * ${#minors[@]}))" >>/etc/slurm/gres.conf

# Slurm's cgroup/v2 plugin refuses a hybrid host, where the box has version 1 hierarchies for it.
if [ -d /mnt/cgroup-v1/freezer ]; then
	printf '%s\n' CgroupPlugin=cgroup/v1 CgroupMountpoint=/mnt/cgroup-v1 ConstrainDevices=yes
else
	printf '%s\n' CgroupPlugin=cgroup/v2 ConstrainDevices=yes
fi >/etc/slurm/cgroup.conf

cat >/etc/slurm/slurm.conf <<END
ClusterName=box
SlurmctldHost=$(hostname)(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
GresTypes=gpu,shard
MpiDefault=none
MailProg=/bin/true
PropagateResourceLimits=NONE
ReturnToService=2
KillWait=3
MessageTimeout=60
NodeName=n1 NodeAddr=127.0.0.1 CPUs=16 RealMemory=4096 Gres=gpu:${#minors[@]},shard:$((2 * ${#minors[@]}))
PartitionName=gpu Nodes=ALL Default=YES State=UP
END
for line in "$@"; do
	sed -i "/^${line%%=*}=/d" /etc/slurm/slurm.conf
	echo "$line" >>/etc/slurm/slurm.conf
done

systemctl start munge
systemctl restart slurmctld
systemd-run --quiet --unit slurmd-n1 --property Delegate=yes --property KillMode=process /usr/sbin/slurmd -D -s -N n1
