# shellcheck shell=bash
# A one-node SLURM on loopback. Source this only inside new network, mount and UTS namespaces.

daemons=()

# start_slurm FOLDER
start_slurm() {
    local home=$1
    mkdir -p "$home"/{etc,state,spool}
    hostname localhost
    ip link set lo up
    # With no second address, SLURM cannot resolve even 127.0.0.1.
    ip address add 127.0.0.2/8 dev lo

    # The node claims more than the machine has, so that jobs get what they would on a cluster.
    cat >"$home/etc/slurm.conf" <<EOF
ClusterName=check
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$home/munge.socket
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MinJobAge=86400
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
KillWait=5
NodeName=localhost NodeAddr=127.0.0.1 CPUs=16 RealMemory=64000 Gres=gpu:2
PartitionName=cpu Nodes=ALL Default=YES
PartitionName=gpu Nodes=ALL
PartitionName=urgent Nodes=ALL PriorityTier=9
EOF
    mknod "$home/gpu0" c 1 3
    mknod "$home/gpu1" c 1 3
    echo "Name=gpu File=$home/gpu[0-1]" >"$home/etc/gres.conf"
    # SLURM_CONF would not do: Snakemake's plugin clears it.
    mount --bind "$home/etc" /etc/slurm

    (umask 077 && head -c 1024 /dev/urandom >"$home/munge.key")
    munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
        --pid-file="$home/munged.pid" --seed-file="$home/munge.seed" &>"$home/munged.log" &
    daemons+=($!)
    await "munged to start" test -S "$home/munge.socket"
    slurmctld -D -c &>"$home/slurmctld.log" &
    daemons+=($!)
    slurmd -D &>"$home/slurmd.log" &
    daemons+=($!)
    await "the node to come up" node_is_idle
}

node_is_idle() { [[ $(sinfo --noheader --partition=cpu --format=%T 2>/dev/null) == idle ]]; }

stop_slurm() {
    ((${#daemons[@]})) || return 0
    kill "${daemons[@]}" 2>/dev/null || true
    wait "${daemons[@]}" || true
}
