"""A pytest plugin for compute-sanitizer, which cannot see a kernel overrun an array inside CuPy's pool."""


def pytest_configure() -> None:
    import cupy

    cupy.cuda.set_allocator(None)
