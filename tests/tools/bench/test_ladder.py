"""`warpwave bench --ladder`: what it reports and refuses."""

import functools
import json

import pytest
from typer.testing import CliRunner

from warpwave.cli import app
from warpwave.core import Plan
from warpwave.ops import LINEAR
from warpwave.ops.gemm.portable.simple import Gemv, Tiled
from warpwave.tools.bench import ladder, timing
from warpwave.verify.harness import Harness


@pytest.fixture(autouse=True)
def _two_short_rungs(monkeypatch):
    monkeypatch.setattr(ladder, "Harness", functools.partial(Harness, rotation=2**16))
    monkeypatch.setattr(timing, "_ROUNDS", 1)
    monkeypatch.setattr(timing, "_SAMPLE_US", 1)
    monkeypatch.setattr(LINEAR, "ladder", lambda *_: [("first", Gemv(1)), ("next", Tiled(16, 64))])


def run_ladder(device, *arguments):
    problem = ["--problem", "M=2,N=64,K=64", "--device", str(device)]
    return CliRunner().invoke(app, ["bench", "linear", "--ladder", *problem, *arguments])


def test_each_rung_is_compared_with_the_one_below_the_vendor_and_the_roofline(cpu):
    document = json.loads(run_ladder(cpu, "--json").stdout)
    first, second, top = document["rungs"]
    assert [rung["rung"] for rung in document["rungs"]] == ["first", "next", "tuned (default)"]
    assert (first["gain"], second["gain"]) == (None, first["own_us"] / second["own_us"])
    assert top["speedup"] == document["peer_us"] / top["own_us"]
    assert top["floor_share"] == document["floor_us"] / top["own_us"]


def test_a_wrong_rung_fails_and_the_others_are_printed_and_plotted(cpu, monkeypatch, tmp_path):
    monkeypatch.setattr(Gemv, "gemm_plan", lambda *_: Plan(()))
    page = tmp_path / "ladder.html"
    result = run_ladder(cpu, "--html", str(page))
    assert result.exit_code == 1
    html = page.read_text(encoding="utf-8")
    for text in (result.stdout, html):
        for expected in ("first failed: wrong result", Tiled(16, 64).name, "NumPy", "roofline"):
            assert expected in text
    chart = html[html.index("<svg") : html.index("</svg>")]
    assert ">next<" in chart
    assert ">first<" not in chart


def test_bad_requests_get_one_message(cpu, monkeypatch):
    assert "variant='none' cannot run" in run_ladder(cpu, "--variant", "none").stderr
    result = CliRunner().invoke(app, ["bench", "linear", "--ladder", "--shapes", "shapes.csv"])
    assert (result.exit_code, "--ladder times one problem" in result.stderr) == (2, True)
    monkeypatch.setattr(LINEAR, "ladder", lambda *_: ())
    assert "linear has no ladder" in run_ladder(cpu).stderr
