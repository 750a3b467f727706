"""A chief and two workers, as real processes on loopback."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from keras_adacomp.tuning import search_report

from . import node

PATIENCE = 240


class Cluster:
    def __init__(self, folder, scenario):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]
        self.folder, self.scenario, self.processes = folder, scenario, {}
        for name in "chief", "tuner0", "tuner1":
            self.start(name)

    def start(self, name):
        environment = {
            **os.environ,
            "KERASTUNER_TUNER_ID": name,
            "KERASTUNER_ORACLE_IP": "127.0.0.1",
            "KERASTUNER_ORACLE_PORT": str(self.port),
            "no_grpc_proxy": "127.0.0.1",
        }
        command = [sys.executable, "-m", node.__name__, self.folder, self.scenario]
        with open(self.folder / f"{name}.err", "w") as errors:
            self.processes[name] = subprocess.Popen(
                command, cwd=Path(__file__).parents[2], env=environment, stderr=errors
            )

    def exit_codes(self):
        return [process.wait(PATIENCE) for process in self.processes.values()]

    def trials_started(self):
        return [len(path.read_text().split()) for path in self.folder.glob("*.log")]


@pytest.fixture
def start(tmp_path):
    clusters = []
    yield lambda scenario: clusters.append(Cluster(tmp_path, scenario)) or clusters[0]
    for process in clusters[0].processes.values():
        process.kill()
        process.wait()


def test_a_killed_worker_takes_up_its_trial_and_the_budget_is_exact(start, tmp_path):
    cluster = start("plain")
    assert cluster.processes["tuner1"].wait(PATIENCE) == -signal.SIGKILL
    cluster.start("tuner1")
    assert cluster.exit_codes() == [0, 0, 0]
    report = search_report(tmp_path / "search")
    assert [trial.outcome for trial in report.trials] == ["finished"] * node.TRIALS
    assert sum(cluster.trials_started()) == node.TRIALS + 1
    assert report.trials[0].values != report.trials[1].values
    assert report.best.mean < 1.02


def test_workers_share_early_stops_and_a_budget_in_epochs(start, tmp_path):
    cluster = start("tuner")
    assert cluster.exit_codes() == [0, 0, 0]
    report = search_report(tmp_path / "search")
    assert len(cluster.trials_started()) == 2
    assert sum(cluster.trials_started()) > len(report.trials)  # some went on from a pause
    assert 0 <= node.TOTAL_EPOCHS - sum(trial.epochs for trial in report.trials) < node.EPOCHS
    assert {"stopped", "finished"} <= {trial.outcome for trial in report.trials}
    kept = list(tmp_path.glob("search/*/*.h5"))
    assert len(kept) == sum(not arm.diverged for arm in report.arms)


def test_a_bug_stops_every_process_and_the_chief_raises(start, tmp_path):
    assert start("broken").exit_codes() == [1, 0, 0]
    assert "3 trials in a row raised" in (tmp_path / "chief.err").read_text()
