"""The emulator's ``cupy``, and the product's calls of it, agree with the installed CuPy."""

import ast
import functools
import inspect
import operator
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

import gpukern
from tests.cuda.device import new_emulator

cupy = pytest.importorskip("cupy")
from tests.cuda.emulator import arrays, kernels, machine  # noqa: E402

Parameter = inspect.Parameter


def signature(real):
    """A compiled function's heads its docstring, with C types before the names."""
    try:
        return inspect.signature(real)
    except (TypeError, ValueError):
        listed = re.match(r"[\w.]+\((.*?)\)( ->.*)?\n", f"{real.__doc__}\n")[1]
        plain = re.sub(r"(^|, )\w+ (?=\w)", r"\1", listed)
        return inspect.signature(eval(f"lambda {plain}: None"))


@functools.cache
def product_calls():
    """Each call written as ``xp.name(...)`` or ``cupy.name(...)``: the name, and the call."""
    calls = []
    for path in Path(gpukern.__file__).parent.rglob("*.py"):
        text = path.read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(text)) if re.search(r"\b(xp|cupy)\.", text) else ():
            if isinstance(node, ast.Call):
                name = re.sub(r"^runtime\.", "cupy.cuda.runtime.", ast.unparse(node.func))
                if found := re.fullmatch(r"(?:[\w.]+\.)?(?:xp|cupy)\.([\w.]+)", name):
                    calls.append((found[1], node))
    return calls


def misfit(name, call):
    """Why CuPy would refuse the call, if it would."""
    keywords = dict.fromkeys(keyword.arg for keyword in call.keywords if keyword.arg)
    given = [argument for argument in call.args if not isinstance(argument, ast.Starred)]
    try:
        real = operator.attrgetter(name)(cupy)
        if isinstance(real, cupy.ufunc):
            fits = real.nin <= len(given) <= real.nargs and set(keywords) <= {"out", "dtype", "casting"}
            return None if fits else "wrong arguments"
        whole = len(given) == len(call.args)
        (signature(real).bind if whole else signature(real).bind_partial)(*given, **keywords)
    except (AttributeError, TypeError) as error:
        return str(error)
    return None


def test_cupy_takes_every_call_in_the_products_text():
    calls = product_calls()
    assert {"zeros", "exp2", "RawModule", "cuda.Stream", "cuda.runtime.memGetInfo"} <= dict(calls).keys()
    assert [(ast.unparse(call), why) for name, call in calls if (why := misfit(name, call))] == []


@pytest.mark.parametrize(
    "text", ["geomspace(1, 2)", "add(a, b, where=c)", "cumsum()", "cuda.get_current_stream(device=0)"]
)
def test_a_call_that_cupy_lacks_would_be_seen(text):
    call = ast.parse(text).body[0].value
    assert misfit(ast.unparse(call.func), call)


def written_by_hand(xp):
    """Pairs of CuPy's own and the stand-in's, for all that is not simply NumPy's."""

    def members(real, ours):
        for name, value in vars(ours).items():
            if isinstance(value, SimpleNamespace):
                yield from members(getattr(real, name), value)
            else:
                yield getattr(real, name), value

    yield from members(cupy.cuda, xp.cuda)
    for name in ("RawModule", "empty", "empty_like", "asnumpy", "from_dlpack", "get_default_memory_pool"):
        yield getattr(cupy, name), getattr(xp, name)
    yield cupy.cuda.Stream.from_external, xp.cuda.Stream.from_external
    for name, method in vars(xp.get_default_memory_pool()).items():
        yield getattr(cupy.cuda.MemoryPool, name), method
    for real, ours, names in [
        (cupy.cuda.Stream, machine.Stream, "use record wait_event synchronize"),
        (cupy.cuda.Event, machine.Event, "synchronize"),
        (cupy.cuda.MemoryPointer, arrays.MemoryPointer, "copy_from_host_async copy_to_host_async"),
        (cupy.RawModule, kernels.RawModule, "get_function"),
        (cupy.RawKernel, kernels.RawKernel, "__call__"),
        (cupy.ndarray, arrays.ndarray, "get"),
    ]:
        yield from ((getattr(real, name), getattr(ours, name)) for name in names.split())


def test_the_stand_in_takes_no_call_that_cupy_would_read_otherwise():
    pairs = [pair for pair in written_by_hand(new_emulator()) if callable(pair[0])]
    pairs = [pair for pair in pairs if not (isinstance(pair[0], type) and issubclass(pair[0], Exception))]
    assert len(pairs) > 35
    for real, ours in pairs:
        theirs, own = (
            {name: p for name, p in found.parameters.items() if name != "self"}
            for found in (signature(real), inspect.signature(ours))
        )
        positional = [name for name, p in own.items() if p.kind != Parameter.KEYWORD_ONLY]
        needed = {n for n, p in theirs.items() if p.default is p.empty and p.kind != Parameter.VAR_KEYWORD}
        assert positional == list(theirs)[: len(positional)], real
        assert needed <= {n for n, p in own.items() if p.default is p.empty} and set(own) <= set(theirs), real


def test_the_ledger_counts_a_wait_in_each_function_that_cupy_says_may_synchronize():
    def warns(name):
        return "may synchronize" in (operator.attrgetter(name)(cupy).__doc__ or "")

    used = {name for name, _ in product_calls()}
    assert {"nonzero", "flatnonzero"} <= set(filter(warns, used)) <= {*arrays._WAIT, "where"}
