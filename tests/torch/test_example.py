"""The decode example, at its tiny size."""

import runpy

import pytest

from tests.support import ROOT
from tests.support.pytorch import place as place
from warpwave.formats.shapes.reader import read_shapes
from warpwave.torch import Linear


def decode(place, *arguments):
    main = runpy.run_path(ROOT / "examples" / "llama_decode.py")["main"]
    main(["--size", "tiny", "--device", place.type, "--context", "8", "--rounds", "1", *arguments])


def test_every_layer_runs_through_us_and_the_logits_agree(place, tmp_path, capsys):
    decode(place, "--record", str(tmp_path / "shapes.csv"))
    assert "geometric mean" in capsys.readouterr().out
    problems = [row.problem for row in read_shapes(tmp_path / "shapes.csv")]
    weights = [(128, 64), (64, 64), (256, 64), (64, 128)]
    assert {(p.M, p.N, p.K) for p in problems} == {(m, *w) for m in (1, 16) for w in weights}


def test_a_wrong_product_fails_it(place, monkeypatch):
    monkeypatch.setattr(Linear, "forward", lambda self, x: x.roll(1, -1) @ self.weight.t())
    with pytest.raises(SystemExit, match="the logits differ"):
        decode(place)
