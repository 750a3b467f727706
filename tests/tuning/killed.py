"""Kills a search with SIGKILL at each of its file operations in turn, a new process each time.

python -m tests.tuning.killed FOLDER
"""

import builtins
import io
import itertools
import os
import signal
import sys
from pathlib import Path

from keras_adacomp.tuning.supervisor import Supervisor

from .scripted import rate_bowl, search

TRIALS = 2


def score(hp):
    final = rate_bowl(hp) + hp.Float("late", 0, 1)
    return [final + 0.5**epoch for epoch in range(4)]


def run(folder):
    return search(Supervisor("val_loss", TRIALS, seed=0), folder, score)


def die_after(operations):
    """A file opened for writing has been emptied, which is the worst moment to die."""
    left = itertools.count(operations, -1)

    def fatal(function, counts):
        def call(*args, **kwargs):
            result = function(*args, **kwargs)
            if counts(*args, **kwargs) and next(left) == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return call

    io.open = builtins.open = fatal(io.open, lambda path, mode="r", *_, **__: "w" in mode)
    os.replace = fatal(os.replace, lambda *_: True)


if __name__ == "__main__":
    for moment in itertools.count():
        if os.fork() == 0:  # a fork, since importing Keras anew would take seconds each time
            die_after(moment)
            run(Path(sys.argv[1]) / str(moment))
            os._exit(0)
        if os.waitstatus_to_exitcode(os.wait()[1]) != -signal.SIGKILL:
            break
