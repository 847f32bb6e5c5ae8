"""Models as users have them: ONNX files, and a real UM-Bridge server on loopback."""

import asyncio
import os
import socket
import threading
from unittest import mock

import numpy as np
import onnx
import umbridge
from aiohttp import web
from onnx import helper, numpy_helper

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def write_onnx(path, nodes, inputs, outputs, **constants):
    """``inputs`` and ``outputs`` map names to (dtype, shape)."""

    def declare(tensors):
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(t)), shape)
            for name, (t, shape) in tensors.items()
        ]

    arrays = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "test", declare(inputs), declare(outputs), arrays)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7), path
    )
    return str(path)


def write_network(path, network, shape=None, dtype="float32", outer=None):
    """A tanh network. An ``outer`` of shape (m, k) gives it k outputs."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["t"]),
        helper.make_node("Add", ["t", "b"], ["u"]),
        helper.make_node("Tanh", ["u"], ["h"]),
        helper.make_node("MatMul", ["h", "c"], ["y"]),
    ]
    return write_onnx(
        path,
        nodes,
        {"x": (dtype, shape or ["batch", network.weights.shape[1]])},
        {"y": (dtype, None)},
        w=network.weights.T.astype(dtype),
        b=network.biases.astype(dtype),
        c=(network.outer if outer is None else outer).astype(dtype),
    )


class Served(umbridge.Model):
    """Entry k of its outputs, end to end, is (k + 1) × config["factor"] × ``network``."""

    def __init__(self, network, name="forward", inputs=None, outputs=(1,), gradient=False):
        super().__init__(name)
        self.network, self.outputs, self.has_gradient = network, list(outputs), gradient
        self.inputs = list(inputs or network.weights.shape[1:])
        self.calls, self.on_call = 0, lambda: None

    def get_input_sizes(self, config):
        return self.inputs

    def get_output_sizes(self, config):
        return self.outputs

    def supports_evaluate(self):
        return True

    def supports_gradient(self):
        return self.has_gradient

    def _factors(self, config):
        factors = config.get("factor", 1) * (1.0 + np.arange(sum(self.outputs)))
        return np.split(factors, np.cumsum(self.outputs)[:-1])

    def __call__(self, parameters, config):
        self.calls += 1
        self.on_call()
        value = self.network(np.concatenate(parameters))
        return [(value * factors).tolist() for factors in self._factors(config)]

    def gradient(self, out_wrt, in_wrt, parameters, sens, config):
        gradient = self.network.gradient(np.concatenate(parameters))
        part = np.split(gradient, np.cumsum(self.inputs)[:-1])[in_wrt]
        return (part * (self._factors(config)[out_wrt] @ sens)).tolist()


class Server:
    """umbridge's own server on a thread. Its port stays ours while it is stopped."""

    def __init__(self, *models, middleware=None, slots=2):
        self.models, self._middleware, self._runner = list(models), middleware, None
        self._slots = slots

    def __enter__(self):
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self._port = self._reservation.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.start()
        return self

    def _wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    def start(self):
        # serve_models would listen on every interface, and block. Take the application from it.
        with mock.patch.object(web, "run_app") as run_app:
            umbridge.serve_models(self.models, max_workers=self._slots)
        application = run_app.call_args.args[0]
        if self._middleware is not None:
            application.middlewares.append(self._middleware)
        self._runner = web.AppRunner(application, shutdown_timeout=0.01)
        self._wait(self._runner.setup())
        self._wait(web.TCPSite(self._runner, "127.0.0.1", self._port, reuse_port=True).start())

    def stop(self):
        runner, self._runner = self._runner, None
        if runner is not None:
            self._wait(runner.cleanup())

    def __exit__(self, *_):
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._reservation.close()
