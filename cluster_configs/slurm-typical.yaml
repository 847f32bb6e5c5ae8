# A typical shared cluster. Set queue, account and the prologue for your site, and look at the
# result with `ridgedask submit ... --dry-run`.
jobqueue:
  slurm:
    queue: null             # the partition, such as compute; null: the site's default
    account: null           # the project to charge

    cores: 8                # of each job; small jobs start sooner
    processes: 8            # one thread a worker, so f need not be thread-safe
    memory: 16GiB           # of each job: 2 GiB a worker

    # This may be far shorter than the run: a job that ends is replaced.
    walltime: "01:00:00"

    # Runs in every job, before Python. Jobs inherit the environment that submits them, and
    # use its Python unless `python` names another.
    # job-script-prologue:
    #   - module load python/3.12
    #   - source ~/venvs/ridgedask/bin/activate

    # A network that the driver and the compute nodes share, such as eth0; `ip addr` lists
    # them. Set it if workers start and never connect. Traffic is encrypted with TLS.
    interface: null

    local-directory: $TMPDIR    # node-local scratch, never NFS or GPFS; expanded on the node

    # For a site that rejects --mem:
    # job-directives-skip: ["--mem"]
    # job-extra-directives: ["--mem-per-cpu=2G"]

ridgedask:
  workers: 16               # worker processes, unless --workers says otherwise
  requeue: 3                # times that the driver queues itself again at its time limit
  driver:                   # the job that `ridgedask submit` queues; other keys as above
    cores: 2
    memory: 4GiB
    walltime: "08:00:00"
