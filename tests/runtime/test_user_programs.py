"""`ww.load` on files with host code, and the variables of a module."""

import numpy as np
import pytest

import warpwave as ww
from tests.support.machine_code import needs_compilers, write_files
from tests.support.running import device_called, needs_gcc
from warpwave.compile import programs
from warpwave.compile.cuda_users import compile_user_file
from warpwave.compile.symbols import readable

pytestmark = needs_gcc
FILES = {
    "program.cu": """#include <algorithm>
#include <iostream>
#include <vector>
#include <factor.h>
struct Point { float x; int n; };
__constant__ float coefficients[2][3];
__device__ int total = 7;
__device__ Point point;
__managed__ unsigned long visits = 3;
namespace a { __device__ short twin; __device__ double alone[1]; }
namespace b { __device__ short twin; }

template <int N> __global__ void weigh(float *values) {
  values[threadIdx.x] *= coefficients[threadIdx.x / 3][threadIdx.x % 3] * N * FACTOR;
  atomicAdd(&total, 1);
  if (!threadIdx.x) ++visits, point.n += point.x, a::alone[0] = a::twin + b::twin;
}
extern "C" __global__ void clear(float *values) { *values = 0; }
int main() {
  std::vector<float> values(6);
  weigh<EXTRA> << <1, 6 >> > (values.data());
  std::cout << *std::max_element(values.begin(), values.end());
}""",
    "some headers/factor.h": "#define FACTOR 10\n",
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("program"), FILES)
    return folder / "program.cu", ["-I", str(folder / "some headers"), "-DEXTRA=2"]


@pytest.fixture(scope="module", params=["emu:gfx942", "cuda"])
def module(request, program):
    return ww.load(program[0], device_called(request.param, request), options=program[1])


def test_kernels_see_what_is_set_and_we_get_what_they_wrote(module):
    assert sorted(module) == ["clear", "weigh"]
    point = np.dtype([("x", "f4"), ("n", "i4")])
    module.set("coefficients", np.arange(6, dtype=np.float32).reshape(3, 2).T)
    module.set("point", np.array((2, 40), point)[()])
    module.set("a::twin", 5)
    module["weigh<2>"].launch(1, 6, values := np.ones(6, np.float32))
    assert values.tolist() == [0, 40, 80, 20, 60, 100]
    assert repr(module.get("total", np.int32)) == "np.int32(13)"
    assert repr(module.get("visits")) == "np.uint64(4)"
    assert module.get("point", point).item() == (2, 42)
    assert module.get("alone").tolist() == [5]
    module.set("coefficients", [0.5, 1.5])
    assert module.get("coefficients").tolist() == [[0.5, 1.5, 4], [1, 3, 5]]
    assert module.get("clear").name == "clear"


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("coefficients", np.zeros(3), TypeError, "got dtype float64: expected float32"),
        ("coefficients", np.zeros(7, "f4"), ValueError, "has 24 bytes, and got 28"),
        ("coefficients", np.zeros((3, 2), "f4"), ValueError, "whose rows do not fit"),
        ("coefficients", np.zeros(6, ">f4"), TypeError, "native byte order"),
        ("total", 1.5, TypeError, "got float"),
        ("a::twin", 2**20, ValueError, "out of bounds"),
        ("point", 1, TypeError, "got int"),
        ("twin", 1, KeyError, "could be any of"),
        ("absent", 1, KeyError, "is not among the variables"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(module, name, value, error, message):
    before = module.get("coefficients")
    with pytest.raises(error, match=message):
        module.set(name, value)
    assert (module.get("coefficients") == before).all()


def test_a_variable_is_not_read_as_another_type(module):
    with pytest.raises(TypeError, match="expected int32"):
        module.get("total", np.float32)
    with pytest.raises(TypeError, match="give a dtype"):
        module.get("point")


@needs_compilers
def test_nvcc_tells_the_same_of_the_file(program):
    path, options = program
    code = compile_user_file(path.read_text(), path, "sm_90a", options)
    assert code.cubin.startswith(b"\x7fELF")
    assert code.parameter_types == {"_Z5weighILi2EEvPf": ["float*"], "clear": ["float*"]}
    assert (code.variables["coefficients"], code.variables["visits"]) == ((24, False), (8, True))
    assert code.variable_types["coefficients"] == "float [2][3]"
    assert len(code.variables) == len(code.variable_types) == 7
    with pytest.raises(ww.CompileError, match="to a shell"):
        compile_user_file(path.read_text(), path, "sm_90a", [*options, "-O2;true"])


@needs_compilers
def test_a_private_variable_does_not_hide_the_types_on_nvidia(tmp_path):
    source = "namespace { __device__ int own; }\n__global__ void k(int *out) { *out = own; }"
    code = compile_user_file(source, tmp_path / "k.cu", "sm_80", [])
    assert [readable(symbol) for symbol in code.variables] == ["own"]
    assert list(code.variable_types.values()) == ["int"]


def test_the_error_is_about_the_mistake_and_not_about_the_host_code(
    amd_extra, tmp_path, monkeypatch
):
    (path := tmp_path / "k.cu").write_text("#include <vector>\n__global__ void k() { oops; }")
    with pytest.raises(ww.CompileError, match=r"k\.cu:2:\d+: error: use of undeclared .* 'oops'"):
        ww.load(path, "emu:gfx942")
    monkeypatch.setattr(programs, "has_host_compiler", lambda: False)
    programs.host_include_folders.cache_clear()
    with pytest.raises(ww.CompileError, match=r"seems to have host code.* needs gcc"):
        ww.load(path, "emu:gfx942")
