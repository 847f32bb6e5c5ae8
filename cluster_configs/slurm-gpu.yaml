# A GPU for each worker's f. This config has not been run on a machine with a GPU.
#
# Each job is one worker, and SLURM shows it only its own GPU. So a target such as model.py:block
# just says block.to("cuda"). Guard that with torch.cuda.is_available(): the driver loads the file
# too, and has no GPU. ridgedask's own algebra runs on the cores.
jobqueue:
  slurm:
    queue: null             # the partition with the GPUs
    account: null

    cores: 4
    processes: 1            # its threads share the module and the GPU
    memory: 24GiB
    walltime: "02:00:00"
    job-extra-directives: ["--gres=gpu:1"]

    local-directory: $TMPDIR

ridgedask:
  workers: 4
  requeue: 3
  driver:
    cores: 2
    memory: 16GiB
    walltime: "08:00:00"
    job-extra-directives: []
