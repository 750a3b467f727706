"""Two devices, or two processes on loopback, give the result of one at the same global batch."""

import json
import socket

import numpy as np
import pytest

from tests.training import distributed, problems

pytestmark = pytest.mark.backend

ENGINES = {
    "tensorflow": [("mirrored", 1), ("multi_worker", 2)],
    "jax": [("data_parallel", 1)],
    "torch": [("ddp", 2)],
}


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@pytest.mark.parametrize(("engine", "count"), ENGINES[problems.BACKEND])
def test_replicas_match_one_device(engine, count, tmp_path):
    cluster = {"worker": [free_address(), free_address()]}
    processes = [
        problems.start(
            "tests.training.distributed",
            engine,
            rank,
            tmp_path / f"{rank}.json",
            TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}}),
            STORE=(tmp_path / "store").as_uri(),
            GLOO_SOCKET_IFNAME="lo",
            JAX_NUM_CPU_DEVICES="2",
            JAX_PLATFORMS="cpu",
            CUDA_VISIBLE_DEVICES="",
        )
        for rank in range(count)
    ]
    try:
        assert [process.wait(300) for process in processes] == [0] * count
    finally:
        for process in processes:
            process.kill()
    results = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(count)]
    assert all(other == results[0] for other in results[1:])
    expected = distributed.train(distributed.new_model())
    np.testing.assert_allclose(results[0][:2], expected[:2], rtol=0.01)
    np.testing.assert_allclose(results[0][2:], expected[2:], atol=1e-4)
