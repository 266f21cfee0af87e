"""A quick run must not lose a value of a sweep."""

import collections
import itertools

from tests.sweeps import covering


def test_each_value_stays_in_the_fewest_cases_and_in_even_shares():
    formats, sizes = [{"bits": bits} for bits in range(6)], [[1], [2], [3]]
    cases = [{"format": one, "size": size} for one, size in itertools.product(formats, sizes)]
    kept = [cases[at] for at in covering(cases)]
    assert [case["format"] for case in kept] == formats
    assert collections.Counter(case["size"][0] for case in kept) == {1: 2, 2: 2, 3: 2}
