import pytest


@pytest.fixture(autouse=True)
def place(request):
    """Makes the test's device JAX's default one, so that it runs what is given NumPy arrays."""
    from tests.support.jax_arrays import jax, place_of

    name = next((name for name in ("device", "cuda") if name in request.fixturenames), "cpu")
    with jax.default_device(found := place_of(request.getfixturevalue(name))):
        yield found
