"""Spares a trial its compiling, where the compiler itself finds that it has seen the program."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator

import keras


@contextlib.contextmanager
def shared_compilations() -> Iterator[None]:
    """Turns on JAX's compilation cache for a while, unless the user has one already.

    Each trial is still traced, and the key is the traced program with all of its constants.
    """
    if keras.backend.backend() != "jax":
        yield
        return
    import jax
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    if jax.config.jax_compilation_cache_dir:
        yield
        return
    with contextlib.ExitStack() as undo:
        folder = undo.enter_context(tempfile.TemporaryDirectory())
        undo.callback(reset_cache)
        for name, value in (
            ("jax_compilation_cache_dir", folder),
            ("jax_persistent_cache_min_compile_time_secs", 0),
        ):
            undo.callback(jax.config.update, name, getattr(jax.config, name))
            jax.config.update(name, value)
        reset_cache()
        yield
