from benchmarks.search.ledger import Ledger, Problem


class Countdown(Problem):
    """The error is the value, plus what is left of ten epochs."""

    epochs = 10

    def train(self, values, trial, listener):
        any(listener(epoch, values["x"] + 9 - epoch) for epoch in range(10))

    def excess(self, values, epochs):
        return values["x"] + 10 - epochs


def test_the_ledger_charges_stopped_runs_and_resumed_ones_for_what_they_trained():
    def searcher(ledger, seed):
        assert ledger.train({"x": 0}, lambda epoch, error: epoch == 2) == 7
        ledger.answer({"x": 0}, epochs=3)
        assert ledger.train({"x": 0}, start=3) == 0
        ledger.answer({"x": 0})
        ledger.train({"x": 1})

    ledger = Ledger(Countdown(), until_hit=True)
    result = ledger.run(searcher, 0)
    assert (result["hit"], result["trials"], result["epochs"]) == (True, 2, 10)
    assert [ledger.excess_at(epochs) for epochs in (2, 9, 10)] == [float("inf"), 7, 0]
