"""Counts the kernels and the memory traffic in the step that XLA compiles for an H100.

It needs `jax[cuda12]`, but no GPU.
JAX_PLATFORMS=cpu KERAS_BACKEND=jax python -m benchmarks.gpu_counts
"""

import functools
import math
import re
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

from benchmarks import counts, models, records
from keras_adacomp.training import branching

H100 = """
platform_name: "CUDA"  dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 }  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  l2_cache_size: 52428800
  memory_bandwidth: 3352320000000  device_memory_size: 84978434048
}
"""
# Tuning needs the device.
OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
INSTRUCTION = re.compile(
    r"^\s+(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(.*)", re.MULTILINE
)


class Instruction(NamedTuple):
    kind: str
    floats: int  # in its result
    operands: list[str]
    body: str | None  # of a fusion


def _parse(computation: str) -> dict[str, Instruction]:
    found = {}
    for name, result, kind, operands, rest in INSTRUCTION.findall(computation):
        shapes = re.findall(r"f32\[([\d,]+)\]", result)
        floats = sum(math.prod(map(int, shape.split(","))) for shape in shapes)
        body = re.search(r"calls=%([\w.-]+)", rest)
        operands = re.findall(r"%([\w.-]+)", operands)
        found[name] = Instruction(kind, floats, operands, body and body[1])
    return found


def _needed(body: dict[str, Instruction], name: str) -> int:
    """How much of a value a fusion reads: all of it, unless it only ends in slices."""
    size = body[name].floats
    parts = [
        user.floats if user.kind == "slice" else _needed(body, key) if user.floats == size else size
        for key, user in body.items()
        if name in user.operands
    ]
    return min(size, sum(parts)) if parts else size


def traffic(program: str) -> list[int]:
    """The floats that each kernel reads and writes."""
    bodies = dict(re.findall(r"^(ENTRY|%\S+) (.*?)^}", program, re.DOTALL | re.MULTILINE))
    entry, found = _parse(bodies["ENTRY"]), []
    for step in entry.values():
        if step.kind == "fusion":
            body = _parse(bodies[f"%{step.body}"])
            read = (_needed(body, name) for name, each in body.items() if each.kind == "parameter")
            found.append(step.floats + sum(read))
        elif step.kind in ("custom-call", "copy"):
            found.append(step.floats + sum(entry[name].floats for name in step.operands))
    return found


def count(name: str) -> records.Record:
    """At a batch of two, so that nearly all of the traffic is the weights'."""
    model = models.mlp((1024,), [1024] * 3, 10)
    model.compile(counts.OPTIMIZERS[name](), "mse")
    batch = np.ones((2, 1024), "float32"), np.ones((2, 10), "float32")
    model.train_on_batch(*batch)
    topology = topologies.get_topology_desc("", "cuda", target_config=H100, topology="1x1x1")
    there = jax.sharding.SingleDeviceSharding(topology.devices[0])
    arguments = jax.tree.map(
        lambda value: jax.ShapeDtypeStruct(value.shape, value.dtype, sharding=there),
        (counts.state(model), batch),
    )
    step = jax.jit(model.train_step, donate_argnums=0).lower(*arguments).compile(OPTIONS)
    kernels, size = traffic(step.as_text()), model.count_params()
    workspace = max(map(int, re.findall(r"s8\[(\d+)\]", step.as_text())))  # cuBLAS's
    copies = (step.memory_analysis().temp_size_in_bytes - workspace) / (4 * size)
    return {"kernels": len(kernels), "passes": sum(kernels) / size, "copies": copies}


if __name__ == "__main__":
    with mock.patch.object(branching, "can_branch", lambda: False):
        for name in counts.OPTIMIZERS:
            records.once("gpu_counts", {"optimizer": name}, functools.partial(count, name))
