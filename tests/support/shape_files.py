"""What the tests of shape files share."""

import pytest

from warpwave.formats.shapes.reader import read_shapes


@pytest.fixture
def read(tmp_path):
    def read(content, name="shapes.csv", op=None):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_shapes(path, op)

    return read


def problems(rows):
    """Of rows that can all be tuned."""
    assert [row.refusal for row in rows] == [None] * len(rows)
    return [row.problem for row in rows]
