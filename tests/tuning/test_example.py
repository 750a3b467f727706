from tests.test_examples import percentages, run


def test_the_search_example_finds_a_good_model(tmp_path):
    output = run("search.py", tmp_path)
    assert "Best: learning_rate=" in output
    assert percentages(output, "Test accuracy")[0] > 75
    assert (tmp_path / "search.png").stat().st_size > 10_000
