#!/usr/bin/env bash
# Everything that needs a GPU, on JAX and torch. Records resume; arguments go to the data loaders.
#   benchmarks/gpu.sh [--data-dir DATA]
set -euo pipefail
cd "$(dirname "$0")/.."
export XLA_PYTHON_CLIENT_PREALLOCATE=false

for KERAS_BACKEND in jax torch; do
  export KERAS_BACKEND
  JAX_DEFAULT_MATMUL_PRECISION=highest python -m pytest -q -n 8 -m backend tests/training
  python -m benchmarks.host_sync
  python -m benchmarks.speed
  python examples/fashion_mnist.py --full "$@"
  python -m benchmarks.paper fashion_mnist --jobs 8 "$@"
done
