# Whole large-memory nodes on a fast interconnect, for thousands of ridges. Keep the store on
# the parallel file system, and check the memory with `ridgedask plan ... --cluster`.
jobqueue:
  slurm:
    queue: bigmem           # the partition
    account: null           # the project to charge

    cores: 64               # of each job: one node
    processes: 32           # two threads a worker; f must be thread-safe, or else use 64
    memory: 480GiB          # what the workers share; leave some for the system

    # Sites that hand out whole nodes often reject --mem.
    job-directives-skip: ["--mem"]
    job-extra-directives: ["--exclusive"]

    # Workers retire a few at a time before the limit, and their jobs are replaced.
    walltime: "04:00:00"
    worker-extra-args: ["--lifetime", "225m", "--lifetime-stagger", "5m"]

    # job-script-prologue:
    #   - module load python/3.12

    interface: ib0          # InfiniBand; Slingshot is hsn0
    # If the driver's node has other interfaces than the compute nodes:
    # scheduler-options: {interface: eth0}
    death-timeout: 300      # many workers import Python at once

    local-directory: $TMPDIR    # node-local scratch; expanded on the node

ridgedask:
  workers: 128              # worker processes: four nodes
  requeue: 5                # times that the driver queues itself again at its time limit
  driver:                   # the job that `ridgedask submit` queues; other keys as above
    cores: 16               # for its dense m x m algebra
    memory: 64GiB
    walltime: "24:00:00"
    job-directives-skip: []     # it needs no whole node
    job-extra-directives: []
