"""What is said of a collective that carries NaNs, where only statistics were captured."""

from tests.e2e.page.test_page_unchecked import train_into_nan
from trials.ranks import on_ranks


def test_an_all_reduce_of_nans_is_not_said_to_show_nothing_wrong(server, run):
    on_ranks(server.config(run, "statistics"), 2, train_into_nan)
    rows = server.results(run, "--op", "allreduce_")
    said = {(row["step"], "nothing wrong" in row["reason"], "NaN" in row["reason"]) for row in rows}
    assert said == {(0, True, False), (1, True, False), (2, False, True)}
