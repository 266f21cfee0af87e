"""Record, tune, run."""

import subprocess
import sys
from dataclasses import dataclass
from typing import ClassVar

import pytest
import torch

import warpwave as ww
from tests.support.pytorch import assert_rounded, exact, operands
from tests.support.pytorch import place as place
from warpwave.api import call_of
from warpwave.core import Problem
from warpwave.core.problem import field, parse_size
from warpwave.formats.shapes.reader import read_shapes
from warpwave.results import lookup, store
from warpwave.results.result import Result
from warpwave.runtime import dispatch
from warpwave.torch import swap_linears


def rows_in(path):
    return [row.problem.M for row in read_shapes(path)]


def test_record_then_tune_then_explain(place, tmp_path):
    shapes, x = tmp_path / "shapes.csv", operands(place)[0]
    layer = swap_linears(torch.nn.Linear(32, 24, device=place, dtype=torch.bfloat16))
    with ww.record(shapes), torch.no_grad():
        layer(x)
    assert ww.explain(ww.linear, x, layer.weight, layer.bias).source == "default"
    command = ["tune", str(shapes), "--device", str(place), "--budget", "1"]
    program = "from warpwave.cli import main; main()"
    subprocess.run([sys.executable, "-c", program, *command], check=True)
    assert ww.explain(ww.linear, x, layer.weight, layer.bias).source == "tuned"
    assert_rounded(layer(x), exact(x, layer.weight, layer.bias))


def test_a_warm_call_reads_no_table_until_explain_has_seen_a_new_result(place, monkeypatch):
    x, weight, _ = operands(place)
    call, first, *_, last = call_of(ww.linear, x, weight), *ww.variants(ww.linear, x, weight)
    problem, target = call.problem, call.device.target
    launched, own_launcher = [], dispatch.own_launcher

    def noting_launcher(call, variant, like):
        launch = own_launcher(call, variant, like)
        return lambda *arguments: (launched.append(variant.name), launch(*arguments))[1]

    monkeypatch.setattr(dispatch, "own_launcher", noting_launcher)
    ww.linear(x, weight)
    fingerprint = lookup.variant_fingerprint(dispatch.named_variant(call, last), problem, target)
    store.save(Result(target.key, problem, last, 1.0, fingerprint, 0.0))
    ww.linear(x, weight)
    explanation = ww.explain(ww.linear, x, weight)
    ww.linear(x, weight)
    assert (explanation.source, explanation.variant) == ("tuned", last)
    assert launched == [first, first, last]


def test_recordings_nest_and_see_warm_calls(place, tmp_path):
    x, weight, _ = operands(place)
    outer, inner = tmp_path / "outer.csv", tmp_path / "inner.csv"
    ww.linear(x[:1], weight)
    with ww.record(outer):
        ww.linear(x[:1], weight)
        ww.linear(x[:2], weight)
        with ww.record(inner):
            ww.linear(x[:2], weight)
            ww.linear(x[None, :3], weight)
            ww.linear(x[:3], weight)
        ww.linear(x[:0], weight)
        ww.linear(x[:4], weight)
    ww.linear(x, weight)
    assert (rows_in(outer), rows_in(inner)) == ([1, 2, 3, 4], [2, 3])
    assert len(inner.read_text().splitlines()) == 3


def test_rows_are_on_disk_before_the_block_ends(place, tmp_path):
    with pytest.raises(KeyError), ww.record(tmp_path / "shapes.csv"):
        ww.linear(*operands(place))
        assert rows_in(tmp_path / "shapes.csv") == [5]
        raise KeyError
    assert rows_in(tmp_path / "shapes.csv") == [5] and not dispatch.observers


def test_another_operation_widens_the_table(cpu, tmp_path):
    @dataclass(frozen=True)
    class Count(Problem):
        op: ClassVar[str] = "count"
        length: int = field(parse_size)

    with ww.record(tmp_path / "shapes.csv"):
        ww.linear(*operands("cpu"))
        dispatch.observers[0](Count(7), "torch")
        dispatch.observers[0](Count(8), "torch")
    header, *rows = (line.split(",") for line in (tmp_path / "shapes.csv").read_text().split())
    assert header[-1] == "length"
    assert [(row[0], row[1], row[-1]) for row in rows] == [
        ("linear", "5", ""),
        ("count", "", "7"),
        ("count", "", "8"),
    ]
