from distributed import Client, LocalCluster

from ridgedask._cluster.preferences import ForgetLostWorkers
from tests.cli_support import wait_for


def test_a_held_result_is_computed_again_after_every_worker_was_lost():
    options = {"processes": False, "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        LocalCluster(n_workers=1, host="127.0.0.1", **options) as cluster,
        Client(cluster) as client,
    ):
        client.register_plugin(ForgetLostWorkers())
        held = client.submit(abs, -3, workers=list(client.nthreads()), allow_other_workers=True)
        assert held.result() == 3
        cluster.scale(0)
        wait_for(lambda: cluster.scheduler.unrunnable)
        cluster.scale(1)
        assert client.submit(abs, held).result(timeout=60) == 3
