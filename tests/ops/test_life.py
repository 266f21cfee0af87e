import itertools
import json
import struct

import numpy as np
import pytest

import warpwave as ww
from tests.support.cli import warpwave
from tests.support.linear import Guarded, libraries_on
from tests.support.stencil import drawn_sides
from tests.support.streaming import (
    assert_same,
    blank,
    drawn_layout,
    each_family,
    placed,
    result_of,
    seeded_calls,
)
from warpwave.arrays import library_of
from warpwave.ops import LIFE

BUSY = {"birth": (4, 5, 9), "survive": (3, 5, 6, 7)}
BUSY_OPTIONS = ("--birth", "4,5,9", "--survive", "3,5-7")


def random_world(shape, density=0.25):
    return (np.random.default_rng(0).random(shape) < density).astype(np.uint8)


def evolved(world, steps=1, birth=(6,), survive=(5, 6, 7)):
    for _ in range(steps):
        shifts = filter(any, itertools.product((-1, 0, 1), repeat=3))
        neighbours = sum(np.roll(world, shift, (0, 1, 2)).astype(int) for shift in shifts)
        alive = np.where(world, np.isin(neighbours, survive), np.isin(neighbours, birth))
        world = alive.astype(world.dtype)
    return world


@each_family(LIFE)
def test_seeded_worlds_and_rules(device, family):
    for draw, pick in seeded_calls(family, device, 10):
        shape, dtype = drawn_sides(draw, 3), np.dtype(draw.choice((np.uint8, bool)))
        world = random_world(shape, draw.choice((0.1, 0.5, 0.95))).astype(dtype)
        rule = {name: draw.sample(range(27), draw.choice((0, 13, 13, 20))) for name in BUSY}
        x, out = (
            placed(v, device, drawn_layout(draw, shape)) for v in (world, blank(shape, dtype))
        )
        steps = draw.choice((0, 1, 1, 2, 5))
        if variant := pick(ww.life, x.array, steps, **rule):
            result = result_of(ww.life, x, out, steps, variant=variant, **rule)
            assert_same(result, evolved(world, steps, **rule))


@pytest.mark.parametrize("width", [31, 32, 33, 63, 64, 97, 128, 1025])
def test_rows_that_end_anywhere_in_a_word(device, width):
    world = random_world((5, 7, width))
    for variant in (None, "packed-threads64-words4-rows2-planes4"):
        result = ww.life(world, 3, **BUSY, device=device, variant=variant)
        assert_same(result, evolved(world, 3, **BUSY))


def test_every_count_of_neighbours_is_told_apart(device):
    world = random_world((6, 20, 160), np.linspace(-0.1, 1.1, 160))
    for digit in range(5):
        counts = [count for count in range(27) if count >> digit & 1]
        rule = {"birth": counts, "survive": sorted({*range(27)} - {*counts})}
        assert_same(ww.life(world, **rule, device=device), evolved(world, **rule))


def test_more_steps_than_one_plan_has(device):
    world, result = random_world((4, 5, 6)), random_world((4, 5, 6))
    parity = {"birth": range(1, 27, 2), "survive": range(0, 27, 2)}  # which never dies out
    for steps in (1000, 1000, 77):
        result = ww.life(result, steps, **parity, device=device)
    assert result.any()
    assert_same(ww.life(world, 2077, **parity, device=device), result)


def test_every_library_and_its_own_routine(device):
    values = random_world((9, 10, 40))
    for library in libraries_on(device):
        world = Guarded(values, library, device).array
        for variant in (None,) if library == "pyopencl" else (None, "vendor"):
            result = ww.life(world, 2, variant=variant)
            assert type(result) is type(world)
            assert_same(library_of(type(world)).to_host(result), evolved(values, 2))


WORLD = random_world((12, 12, 12))


@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        ((WORLD[0],), {}, ValueError, r"world has shape \(12, 12\)"),
        ((WORLD.astype(int),), {}, TypeError, "world has dtype int64"),
        ((WORLD.tolist(),), {}, TypeError, "world is of type list"),
        ((WORLD * 255,), {}, ValueError, "world has a cell of 255"),
        ((WORLD, -1), {}, ValueError, "steps=-1"),
        ((WORLD,), {"birth": (27,)}, ValueError, r"birth=\(27,\)"),
        ((WORLD,), {"survive": "567"}, TypeError, "survive='567'"),
        ((WORLD,), {"birth": 6}, TypeError, "birth=6"),
        ((WORLD,), {"out": WORLD}, ValueError, "out overlaps world"),
    ],
)
def test_bad_arguments_are_named(cpu, arguments, options, error, words):
    with pytest.raises(error, match=words):
        ww.life(*arguments, **options)


def as_file(world, time):
    return struct.pack("<QQ", len(world), time) + world.tobytes()


@pytest.mark.parametrize(("side", "steps"), [(12, 4), (12, 0), (1, 3), (0, 1)])
def test_the_command_replaces_its_input(device, tmp_path, side, steps):
    world, path = WORLD[:side, :side, :side], tmp_path / "world.bin"
    path.write_bytes(as_file(world, 7))
    run = warpwave("life", path, path, steps, "--device", device, *BUSY_OPTIONS, "--json")
    expected = evolved(world, steps, **BUSY)
    assert path.read_bytes() == as_file(expected, 7 + steps)
    assert json.loads(run.stdout)["alive"] == expected.sum()
    assert list(tmp_path.iterdir()) == [path]


def test_the_command_draws_the_result(cpu, tmp_path):
    (source := tmp_path / "in").write_bytes(as_file(WORLD, 0))
    run = warpwave("life", source, tmp_path / "out", 1, "--picture", tmp_path / "a.PNG")
    assert f"{evolved(WORLD).sum()} of 12³ cells are alive at time 1" in run.stdout
    assert (tmp_path / "a.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (b"", (), "has 0 bytes"),
        (as_file(WORLD, 0)[:-1], (), "has 1,743 bytes, but its header gives a side of 12"),
        (as_file(WORLD, 0) + b"\n", (), "has 1,745 bytes"),
        (struct.pack("<QQ", 2**63, 0), (), "its header gives a side of 9,223"),
        (as_file(WORLD, 0)[:-2] + b"1\0", (), "the cell at (11, 11, 10) is 49"),
        (as_file(WORLD, 2**64 - 1), (), "the format ends at"),
        (as_file(WORLD, 0), ("--birth", "27"), "--birth '27'"),
        (as_file(WORLD, 0), ("--survive", "567"), "--survive '567'"),
        (as_file(WORLD, 0), ("--picture", "a.doc"), "cannot draw a.doc"),
        (as_file(WORLD, 0), ("--picture", "out"), "also the file of OUT"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_command_refuses_bad_input_and_keeps_out(
    cpu, tmp_path, monkeypatch, content, options, words
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").write_bytes(content)
    (tmp_path / "out").write_bytes(b"older")
    run = warpwave("life", "in", "out", 1, *options)
    assert (run.exit_code, (tmp_path / "out").read_bytes()) == (2, b"older")
    assert words in run.stderr


def test_an_interrupted_command_keeps_its_input(cpu, tmp_path, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr("warpwave.api.life", interrupt)
    (path := tmp_path / "world").write_bytes(as_file(WORLD, 0))
    assert warpwave("life", path, path, 5).exit_code == 130
    assert path.read_bytes() == as_file(WORLD, 0)
