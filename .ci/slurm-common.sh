# What local-slurm and local-nodes share.
PATH=$PATH:/usr/sbin

die() { echo "${0##*/}: $*" >&2; exit 1; }

# retry SECONDS COMMAND...: poll until COMMAND succeeds.
retry() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}

use_dir() {
    dir=$(realpath -m "$1")
    # slurm.conf cannot quote, and the path of a Unix socket is limited to 107 bytes.
    [[ $dir =~ ^[A-Za-z0-9_./-]{1,70}$ ]] || die "DIR must be a plain path of at most 70 characters"
    export SLURM_CONF=$dir/slurm.conf
}

# start_munge ADDRESS
start_munge() {
    mungekey --create --force --keyfile="$dir/munge.key" &&
        munged --socket="$dir/munge.sock" --key-file="$dir/munge.key" --pid-file="$dir/munged.pid" \
            --log-file="$dir/munged.log" --seed-file="$dir/munge.seed" --origin="$1"
}

# common_config CLUSTER MUNGE_DIR [SUFFIX]: slurm.conf without its hosts. SUFFIX ends the names of
# a node's files.
common_config() {
    cat <<CONF
ClusterName=$1
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthType=auth/munge
AuthInfo=socket=$2/munge.sock
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool${3:-}
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd${3:-}.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/slurmd${3:-}.log
JobCompType=jobcomp/filetxt
JobCompLoc=$dir/jobs.log
MailProg=/bin/true
MpiDefault=none
# No cgroups: CPUs and memory are booked but not enforced.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
# Without a default, a job that omits --mem books the whole node.
DefMemPerCPU=512
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
ReturnToService=2
KillWait=5
PartitionName=debug Nodes=ALL Default=YES MaxTime=INFINITE State=UP
CONF
}
