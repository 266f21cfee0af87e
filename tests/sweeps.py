"""Which tests a run without `--slow` keeps."""

import collections

import pytest

is_full = False  # with `--slow`


def draws(count):
    """How many of the cases that it draws a test runs. Nearly each compiles a kernel of its own."""
    return count if is_full else -(-count // 3)


def slow(*values):
    """A case of a test that runs only with `--slow`."""
    return pytest.param(*values, marks=pytest.mark.slow)


def quick(items):
    """None that is marked `slow`, and of a `sweep` enough cases for each value on each device."""
    sweeps, kept = collections.defaultdict(list), set()
    for item in items:
        if item.get_closest_marker("slow"):
            continue
        if item.get_closest_marker("sweep"):
            sweeps[item.function, item.callspec.params.get("device")].append(item)
        else:
            kept.add(item)
    for cases in sweeps.values():
        kept.update(cases[at] for at in covering([case.callspec.params for case in cases]))
    return [item for item in items if item in kept]


def covering(cases):
    """The indices of a few cases that have every value of every parameter, in even shares."""
    # By identity, since a value may be an array or a dict.
    values = [[(name, id(value)) for name, value in case.items()] for case in cases]
    uses = dict.fromkeys((value for case in values for value in case), 0)

    def rank(at):
        counts = [uses[value] for value in values[at]]
        return -counts.count(0), sum(counts)

    while not all(uses.values()):
        yield (best := min(range(len(cases)), key=rank))
        for value in values[best]:
            uses[value] += 1
