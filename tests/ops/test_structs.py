"""A parameter struct is packed as a C compiler lays it out."""

import ctypes

import pytest

from warpwave.ops.common.structs import packed_struct

MEMBERS = {"flag": 1, "inner": {"wide": -(2**40), "narrow": 3}, "sizes": (4, 5, 6), "last": 7}


class Inner(ctypes.Structure):
    _fields_ = (("wide", ctypes.c_int64), ("narrow", ctypes.c_int))


class Outer(ctypes.Structure):
    _fields_ = (
        ("flag", ctypes.c_int),
        ("inner", Inner),
        ("sizes", ctypes.c_int * 3),
        ("last", ctypes.c_int64),
    )


@pytest.fixture
def header(tmp_path):
    (tmp_path / "inner.h").write_text("typedef struct { ww_i64 wide; int narrow; } Inner;")
    (path := tmp_path / "outer.h").write_text(
        '#include "inner.h"\n'
        "typedef struct {\n  int flag;  // int no_member;\n  Inner inner;\n"
        "  int sizes[3];\n  ww_i64 last;\n} Outer;"
    )
    return path


def test_members_go_by_name_and_get_their_padding(header):
    packed = packed_struct(header, "Outer", **dict(reversed(MEMBERS.items())))
    expected = bytes(Outer(1, Inner(-(2**40), 3), (4, 5, 6), 7))
    assert packed.packed == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [({"other": 1}, "has the members"), ({"sizes": (1, 2)}, "sizes has 3 elements, not 2")],
)
def test_arguments_that_differ_from_the_declaration_are_refused(header, change, message):
    with pytest.raises(TypeError, match=message):
        packed_struct(header, "Outer", **MEMBERS | change)
