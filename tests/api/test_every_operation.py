"""Each operation of the registry on every library's arrays, and through every command."""

import functools
import inspect
import json

import numpy as np
import pytest

import warpwave as ww
from tests.support.calls import CALLS, converted, first_result, leading_array
from tests.support.cli import json_rows, warpwave
from tests.support.linear import libraries_on
from tests.support.quantized import placed
from warpwave.arrays import library_of
from warpwave.compile import opencl
from warpwave.compile.sources import source_text
from warpwave.formats.shapes.reader import read_shapes
from warpwave.ops import all_ops, get_op
from warpwave.runtime import dispatch
from warpwave.verify import first_use

OPERATIONS = [op.name for op in all_ops()]
FUNCTIONS = [name for name in OPERATIONS if name in ww.__all__]
each_call = pytest.mark.parametrize("name", list(dict.fromkeys([*OPERATIONS, *CALLS])))
each_library = pytest.mark.parametrize("library", ["numpy", "torch", "cupy", "pyopencl", "jax"])


def call_with(name, library, device):
    """The function and its arguments, as a user of that library has them."""
    if library != "jax":
        if library not in libraries_on(device):
            pytest.skip(f"{library} has no arrays on {device}")
        return converted(name, functools.partial(placed, device=device, library=library))
    from tests.support.jax_arrays import jax, place_of

    function, *arguments = converted(name, lambda one: jax.device_put(one, place_of(device)))
    written = get_op(function).signature.written
    named = zip(inspect.signature(function).parameters, arguments, strict=False)
    return [function, *(jax.new_ref(one) if key in written else one for key, one in named)]


def assert_as_on_the_host(result, name, device):
    function, *arguments = CALLS[name]
    expected = first_result(function(*arguments, device=device))
    assert np.allclose(library_of(type(result)).to_host(result), expected, 2e-3, 1e-4)


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_registered_operation_has_a_call(cpu, name):
    assert name in CALLS, "add one to tests/support/calls.py"
    assert ww.explain(*CALLS[name]).problem.op == get_op(name).typical.op


@each_library
@each_call
def test_each_kind_of_array_is_served_and_recorded(device, library, name, tmp_path):
    function, *arguments = call_with(name, library, device)
    with ww.record(shapes := tmp_path / "shapes.csv"):
        result = first_result(function(*arguments))
    assert type(result) is type(leading_array(arguments[0]))
    assert_as_on_the_host(result, name, device)
    explanation, (row,) = ww.explain(function, *arguments), read_shapes(shapes)
    assert (row.problem, row.refusal, row.recorded_from) == (explanation.problem, None, library)
    assert explanation.variant in ww.variants(function, *arguments)


@pytest.mark.slow
@each_library
@each_call
def test_each_kind_of_array_is_tuned(device, library, name):
    function, *arguments = call_with(name, library, device)
    tuning = ww.tune(function, *arguments, budget=0.001)
    explanation = ww.explain(function, *arguments)
    assert (explanation.source, explanation.variant) == ("tuned", tuning.variant)
    assert_as_on_the_host(first_result(function(*arguments)), name, device)


@each_call
def test_an_unproven_runtime_serves_only_what_it_compiled_rightly(cpu, monkeypatch, name):
    function, *arguments = CALLS[name]
    expected = first_result(function(*arguments))
    monkeypatch.setattr(cpu, "is_proven", False)
    monkeypatch.setattr(first_use, "_passed", set())
    dispatch.forget()
    assert np.array_equal(first_result(function(*arguments)), expected)

    def without_effect(kernel):
        stops = "" if kernel.path.name == "measure.cl" else "return;"
        return source_text(kernel).replace(
            "#define WW_OPEN(name) ", f"#define WW_OPEN(name) {stops}"
        )

    monkeypatch.setattr(opencl, "source_text", without_effect)
    monkeypatch.setattr(cpu, "_kernels", {})
    first_use._passed.clear()
    dispatch.forget()
    with pytest.raises(ww.DeviceError, match="failed its first check on cpu"):
        function(*arguments)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_bad_argument_is_named(cpu, name):
    function, *arguments = CALLS[name]
    signature = inspect.signature(function)
    good = signature.bind(*arguments).arguments
    # `transpose` moves text too.
    bad_values = [object()] if name == "transpose" else [object(), np.array(["text"])]
    if name == "linear":  # without which it ignores `rms_eps`
        good["rms_weight"] = good["weight"][0]
    if name == "quantize":
        good["rms_weight"] = good["a"][0, 0]
    for parameter in signature.parameters.keys() - {"keepdims", "exclusive"}:  # as `bool` takes any
        for bad in bad_values:
            with pytest.raises((TypeError, ValueError), match=parameter):
                function(**good | {parameter: bad})


@pytest.mark.parametrize("function", [ww.load, lambda path: ww.record(path).__enter__()])
def test_a_bad_path_is_named(function):
    with pytest.raises(TypeError, match="path=7"):
        function(7)


def test_record_tune_bench_run(device, tmp_path):
    def results():
        return [
            first_result(call(*arguments, device=device)) for call, *arguments in CALLS.values()
        ]

    with ww.record(shapes := tmp_path / "shapes.csv"):
        untuned = results()
    options = ("--device", device, "--json")
    run = warpwave("tune", shapes, *options, "--budget=0.05", "--html", tmp_path / "report.html")
    rows = json_rows(run)
    assert [row["status"] for row in rows] == ["tuned"] * len(CALLS)
    for (call, *arguments), row in zip(CALLS.values(), rows, strict=True):
        explanation = ww.explain(call, *arguments, device=device)
        assert explanation.source == "tuned"
        # NumPy is faster at these sizes, but only a GEMM is left to the library.
        assert explanation.variant == row["own_variant"] or get_op(call).vendor_may_serve
    for before, after in zip(untuned, results(), strict=True):
        assert np.allclose(before, after, 2e-3, 1e-4)
    for name in OPERATIONS:
        run = warpwave("bench", name, *options, "--shapes", shapes)
        timed = {(row["op"], row["status"], row["source"]) for row in json_rows(run)}
        served = (name, "quantized_linear") if name == "linear" else (get_op(name).typical.op,)
        assert timed == {(one, "timed", "tuned") for one in served}
        assert "rows of other operations" in run.stderr


@pytest.mark.parametrize("name", OPERATIONS)
def test_source_takes_the_typical_problem_and_that_of_a_call(cpu, name):
    for problem in ([], ["--problem", ww.explain(*CALLS[name]).problem]):
        for language in ("cuda", "hip", "opencl"):
            run = warpwave("source", name, "--language", language, *problem)
            assert "\n// Launch 1: " in run.stdout


@pytest.mark.parametrize("name", OPERATIONS)
def test_asm(amd_extra, name):
    kernels = json.loads(warpwave("asm", name, "--json").stdout)["kernels"]
    columns = [column for kernel in kernels for column in kernel["columns"] if column]
    assert {column["target"] for column in columns if column["listing"]} == {"sm_90a", "gfx942"}
