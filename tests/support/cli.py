"""What the tests of the command line and its files share."""

import json

from typer.testing import CliRunner

from warpwave.cli import app
from warpwave.ops import LINEAR
from warpwave.results.lookup import variant_fingerprint
from warpwave.results.result import Result


def warpwave(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def json_rows(run):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(run.stdout, parse_constant=refuse)["rows"]


def result_for(problem, target, own_us=10.0, rank=0, **fields):
    """As the tuner would store it, with invented times. `rank` picks the variant."""
    variant = LINEAR.candidates(problem, target)[rank]
    fingerprint = variant_fingerprint(variant, problem, target)
    return Result(target.key, problem, variant.name, own_us, fingerprint, 0.5, **fields)
