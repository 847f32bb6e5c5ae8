"""For `dask worker --preload`: holds a worker inside a stage, so that a test can cut it off there.

The first worker to reach the file STAGE.MOMENT in the folder $STAGE_GATES takes it away, leaves its
host's name in STAGE.held, and goes on when that is deleted. The moment is `task`, as it begins a
task of that stage, or `result`, as it is asked for data afterwards.
"""

import asyncio
import os
import socket
import time
from pathlib import Path

from distributed import WorkerPlugin


def _wait_at(gate):
    try:
        taken = gate.rename(gate.with_suffix(".taken"))
    except FileNotFoundError:
        return
    taken.write_text(socket.gethostname())
    held = taken.rename(gate.with_suffix(".held"))
    while held.exists():
        time.sleep(0.05)


class Gates(WorkerPlugin):
    def setup(self, worker):
        self.folder, self.worker, self.begun = Path(os.environ["STAGE_GATES"]), worker, set()
        self.stages = {gate.stem for gate in self.folder.iterdir()}
        get_data = worker.handlers["get_data"]

        async def gated(comm, **request):
            for stage in list(self.begun):
                await asyncio.to_thread(_wait_at, self.folder / f"{stage}.result")
            return await get_data(comm, **request)

        worker.handlers["get_data"] = gated

    def transition(self, key, start, finish, **_):
        name = key if isinstance(key, str) else key[0]  # it starts with the stage's
        for stage in self.stages:
            if finish == "executing" and name.startswith(stage):
                self.begun.add(stage)
                # The worker has one thread, so the task waits behind this.
                self.worker.executor.submit(_wait_at, self.folder / f"{stage}.task")


async def dask_setup(worker):
    await worker.plugin_add(Gates())
