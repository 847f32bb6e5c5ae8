# One node, with everything on loopback: for a workstation that runs SLURM, and for tests.
jobqueue:
  slurm:
    cores: 1                # of each job
    processes: 1            # workers in each job
    memory: 1GiB            # of each job
    walltime: "00:30:00"
    scheduler-options:
      host: 127.0.0.1       # no other machine can connect
    worker-extra-args: ["--host", "127.0.0.1"]

ridgedask:
  workers: 2                # worker processes, unless --workers says otherwise
  driver:                   # the job that `ridgedask submit` queues
    memory: 2GiB
