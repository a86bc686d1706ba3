"""Device arrays, and the functions on them: NumPy's, where the installed CuPy has them too.

They refuse what CuPy refuses: becoming NumPy arrays unasked, host arrays as operands, and arguments
that CuPy's own signatures lack. Float32 results are flushed to zero as on a device.
"""

import ctypes
import functools
import inspect
import math
import operator
import re
import types

import cupy
import numpy as np

from tests.cuda.emulator.ledger import off_the_clock
from tests.cuda.emulator.machine import GUARD, DeviceFault

_DLPACK_CUDA = 2
_TINY = np.finfo(np.float32).tiny
_WRITE_THEIR_FIRST = {"copyto", "put", "putmask", "place", "fill_diagonal", "put_along_axis", "at"}
_METHODS_THAT_WRITE = {"fill", "sort", "partition", "put"}
_TAKE_HOST_ARRAYS = {"array", "asarray", "asanyarray"}
_GIVE_HOST_VALUES = {"shape", "ndim", "size", "result_type", "can_cast", "may_share_memory", "shares_memory"}
_BASIC_INDICES = (int, np.integer, slice, types.NoneType, types.EllipsisType)
#: CuPy's source reads a number back from the device in each of these: a result's size, or a check's outcome.
_WAIT = {
    "argwhere", "bincount", "compress", "extract", "flatnonzero", "histogram", "interp", "nanmax", "nanmin",
    "nonzero", "place", "ravel_multi_index", "unique", "unravel_index",
}  # fmt: skip


def _count_wait(machine, name, arguments):
    """A boolean index, `where` of one argument and `repeat` by an array find their sizes the same way."""
    arrays = [a for a in arguments if isinstance(a, ndarray | np.ndarray)]
    if (
        name in _WAIT
        or (name == "index" and any(a.dtype == bool for a in arrays))
        or (name, len(arguments)) == ("where", 1)
        or (name, len(arrays)) == ("repeat", 2)
    ):
        reads = 2 if name == "bincount" else 1  # it checks the signs, and then finds the greatest
        machine.ledger.waits += reads
        machine.ledger.down += 8 * reads


@off_the_clock
def empty(machine, shape, dtype=float, order="C"):
    shape, dtype = tuple(map(operator.index, shape if np.iterable(shape) else [shape])), np.dtype(dtype)
    if dtype.kind not in "biufc" or not dtype.isnative or dtype in (np.longdouble, np.clongdouble):
        raise ValueError(f"Unsupported dtype {dtype}")
    allocation = machine.get_allocator()(math.prod(shape) * dtype.itemsize)
    return ndarray(np.ndarray(shape, dtype, allocation.guarded, GUARD, order=order), allocation)


def _refuse(value):
    raise TypeError(f"Unsupported type {type(value)}: CuPy takes no host array as an operand")


def _flush(values):
    if values.dtype == np.float32:
        values[np.abs(values) < _TINY] *= 0


@off_the_clock
def apply(machine, function, arguments, keywords=None, *, writes=(), host_arrays=False, flush=False):
    """``function`` on the arrays' values, in stream order. It returns views, or new device memory."""
    keywords, given, made = keywords or {}, [], []
    out = keywords.get("out")
    writes = [*writes, *(out if isinstance(out, tuple) else [] if out is None else [out])]

    def unwrap(value):
        if isinstance(value, ndarray):
            given.append(value)
            return value._values
        if isinstance(value, np.ndarray):
            if not host_arrays:
                _refuse(value)
            machine.ledger.up += value.nbytes
        return type(value)(map(unwrap, value)) if type(value) in (tuple, list) else value

    def wrap(value):
        if isinstance(value, tuple | list):
            return (list if isinstance(value, list) else tuple)(map(wrap, value))
        if not isinstance(value, np.ndarray | np.number | np.bool_):
            return value
        for array in given:
            if value is array._values:
                return array
            if _root(value) is _root(array._values):
                return ndarray(value, array._allocation)
        fortran = value.flags.f_contiguous and not value.flags.c_contiguous
        array = empty(machine, value.shape, value.dtype.newbyteorder("="), "F" if fortran else "C")
        array._values[...] = value
        made.append(value.nbytes)
        if flush:
            _flush(array._values)
        machine.stream.enqueue(tuple, writes=[array._allocation])
        return array

    def work():
        with np.errstate(all="ignore"):
            result = function(*plain, **named)
            for array in writes if flush else ():
                _flush(array._values)
            result = wrap(result)
        if made or writes:
            machine.ledger.launches += 1
            machine.ledger.traffic += sum(made) + _touched(function, given, sum(made))
        return result

    try:
        plain, named = unwrap(tuple(arguments)), {key: unwrap(value) for key, value in keywords.items()}
        return machine.stream.run_now(work, [a._allocation for a in given], [a._allocation for a in writes])
    finally:
        given.clear()  # the recursive closures are a cycle, which would keep the arrays until a collection
        writes.clear()


def _touched(function, operands, made):
    """The bytes that a call reads or writes in its operands. Indexing reads only as much as it makes."""
    sizes = [operand.nbytes for operand in operands]
    return sum(min(size, made) for size in sizes) if function in (_indexed, np.ndarray.take) else sum(sizes)


def _indexed(values, index):
    """CuPy's results are C-contiguous, where NumPy's follow the order of its loops."""
    return np.array(values[index], order="C")


def _check_copy(target, source):
    """CuPy assigns one contiguous array to another by a plain copy, where NumPy would see an overlap."""
    alike = all(getattr(target, name) == getattr(source, name) for name in ("shape", "strides", "dtype"))
    if (
        alike
        and target.flags.c_contiguous
        and 0 < abs(target.ctypes.data - source.ctypes.data) < target.nbytes
    ):
        raise DeviceFault("an array is assigned to one that overlaps it")


def _root(values):
    while isinstance(values.base, np.ndarray):
        values = values.base
    return values


@functools.cache
def _signature(function):
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


@functools.cache
def _method_keywords(name):
    """A compiled method's signature heads its docstring. CuPy refuses two keywords that it names."""
    method = getattr(cupy.ndarray, name)
    signature = str(_signature(method) or method.__doc__.partition("\n")[0])
    return set(re.findall(r"(\w+)[=,)]", signature)) - {"casting", "subok"}


def _check_call(real, arguments, keywords):
    if _signature(real) is not None:
        _signature(real).bind(*arguments, **keywords)


class Ufunc:
    def __init__(self, machine, name):
        self._machine, self._name = machine, name

    @off_the_clock
    def __call__(self, *arguments, **keywords):
        function = getattr(np, self._name)
        if unknown := set(keywords) - {"out", "dtype", "casting"}:
            raise TypeError(f"Wrong arguments {unknown}")
        for value in arguments:
            if isinstance(value, list | tuple):
                _refuse(value)
        in_c_order = functools.partial(function, order="C")  # NumPy would follow its operands' order
        return apply(
            self._machine, in_c_order, arguments, keywords, writes=arguments[function.nin :], flush=True
        )

    def __getattr__(self, method):
        served = {"reduce": ("add", "multiply"), "accumulate": ("add", "multiply"), "reduceat": ("add",)}
        if self._name not in served.get(method, [self._name]):
            raise NotImplementedError(f"`cupy.{self._name}.{method}` is not supported yet")
        return _wrapped(self._machine, method, getattr(getattr(np, self._name), method), None)


def _wrapped(machine, name, plain, real):
    @off_the_clock
    def call(*arguments, **keywords):
        _count_wait(machine, name, arguments)
        if real is not None:
            _check_call(real, arguments, keywords)
        if name in _GIVE_HOST_VALUES:
            return plain(*(a._values if isinstance(a, ndarray) else a for a in arguments), **keywords)
        writes = arguments[:1] if name in _WRITE_THEIR_FIRST else ()
        if (host := name in _TAKE_HOST_ARRAYS) and isinstance(arguments[0], list | tuple):
            arguments = np.array(arguments[0]), *arguments[1:]
        result = apply(machine, plain, arguments, keywords, writes=writes, host_arrays=host)
        return apply(machine, np.asarray, [result]) if isinstance(result, int | float) else result

    return call


@off_the_clock
def function(machine, name, real=cupy, plain=np):
    """CuPy's attribute ``name``, working on emulated arrays."""
    theirs, ours = getattr(real, name), getattr(plain, name)
    if theirs is ours or isinstance(ours, type) or not (callable(ours) or inspect.ismodule(ours)):
        return ours
    if inspect.ismodule(ours):
        module = types.ModuleType(name)
        module.__getattr__ = lambda inner: function(machine, inner, theirs, ours)
        return module
    if isinstance(ours, np.ufunc) and ours.signature is None:
        return Ufunc(machine, name)
    return _wrapped(machine, name, ours, theirs if inspect.isfunction(theirs) else None)


class MemoryPointer:
    def __init__(self, array):
        self.ptr, self._allocation = array._values.ctypes.data, array._allocation

    @off_the_clock
    def _copy(self, mem, size, stream, inward):
        allocation, machine = self._allocation, self._allocation.machine
        stream, guarded = stream or machine.stream, allocation.guarded
        if mem not in machine.pinned or size > machine.pinned[mem][0]:
            raise DeviceFault("an asynchronous copy needs pinned host memory")
        if self.ptr + size > guarded.ctypes.data + len(guarded) - GUARD:
            raise DeviceFault("a copy runs past the end of device memory")
        ends = (self.ptr, mem) if inward else (mem, self.ptr)
        stream.enqueue(lambda _=guarded: ctypes.memmove(*ends, size), [allocation], [allocation] * inward)
        machine.pinned[mem][1][stream] = stream.clock[stream]
        machine.ledger.up += size * inward
        machine.ledger.down += size * (not inward)
        machine.log.append(("upload" if inward else "download", stream, size))

    def copy_from_host_async(self, mem, size, stream=None):
        self._copy(mem, size, stream, True)

    def copy_to_host_async(self, mem, size, stream=None):
        self._copy(mem, size, stream, False)


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, values, allocation):
        self._values, self._allocation = values, allocation

    @property
    def _machine(self):
        return self._allocation.machine

    @property
    def data(self):
        return MemoryPointer(self)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *arguments, **keywords):
        return getattr(function(self._machine, ufunc.__name__), method)(*arguments, **keywords)

    def __array_function__(self, plain, kinds, arguments, keywords):
        if not hasattr(cupy, plain.__name__):
            return NotImplemented
        if getattr(cupy, plain.__name__) is plain:
            return plain(*(a._values if isinstance(a, ndarray) else a for a in arguments), **keywords)
        return function(self._machine, plain.__name__)(*arguments, **keywords)

    def __dlpack_device__(self):
        return _DLPACK_CUDA, self._allocation.device

    @off_the_clock
    def get(self):
        stream = self._machine.stream
        values = stream.run_now(self._values.copy, [self._allocation])
        stream.synchronize()
        self._machine.ledger.down += values.nbytes
        self._machine.log.append(("download", stream, values.nbytes))
        return values

    @off_the_clock
    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(cupy.ndarray, name) or name in ("flat", "base", "device"):
            raise AttributeError(f"'ndarray' object has no attribute {name!r}")
        if name in ("item", "tolist", "tobytes"):
            return getattr(self.get(), name)
        found = getattr(self._values, name)
        if not callable(found):
            return ndarray(found, self._allocation) if isinstance(found, np.ndarray) else found

        @off_the_clock
        def method(*arguments, **keywords):
            if unknown := set(keywords) - _method_keywords(name):
                raise TypeError(f"{name}() got an unexpected keyword argument {unknown}")
            if name in ("sort", "partition") and not self._values.flags.c_contiguous:
                raise NotImplementedError("Sorting non-contiguous array is not supported.")
            _count_wait(self._machine, name, (self, *arguments))
            writes = [self] if name in _METHODS_THAT_WRITE else []
            plain = getattr(np.ndarray, name)
            return apply(
                self._machine, plain, (self, *arguments), keywords, writes=writes, flush=name == "astype"
            )

        return method

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __repr__(self):
        return f"<emulated {self.dtype} array of shape {self.shape}>"

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        if all(isinstance(part, _BASIC_INDICES) for part in parts):
            whole = parts if any(part is ... for part in parts) else (*parts, ...)  # a view even if 0-d
            return ndarray(self._values[whole], self._allocation)
        _count_wait(self._machine, "index", parts)
        return apply(self._machine, _indexed, (self, index), host_arrays=True)

    @off_the_clock
    def __setitem__(self, index, value):
        if isinstance(value, np.ndarray | list | tuple) and np.ndim(value):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        parts = index if isinstance(index, tuple) else (index,)
        if isinstance(value, ndarray) and all(isinstance(part, _BASIC_INDICES) for part in parts):
            _check_copy(self[index]._values, value._values)
        _count_wait(self._machine, "index", parts)
        apply(self._machine, operator.setitem, (self, index, value), writes=[self], host_arrays=True)


def _add_operators():
    def forward(name):
        return lambda self, *other: function(self._machine, name)(self, *other)

    def reflected(name):
        return lambda self, other: function(self._machine, name)(other, self)

    def in_place(name):
        return lambda self, other: function(self._machine, name)(self, other, out=self)

    arithmetic = {
        "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "true_divide",
        "floordiv": "floor_divide", "mod": "remainder", "pow": "power",
        "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
        "lshift": "left_shift", "rshift": "right_shift", "matmul": "matmul", "divmod": "divmod",
    }  # fmt: skip
    others = {
        "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal",
        "ne": "not_equal", "neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert",
    }  # fmt: skip
    for short, name in (arithmetic | others).items():
        setattr(ndarray, f"__{short}__", forward(name))
    for short, name in arithmetic.items():
        setattr(ndarray, f"__r{short}__", reflected(name))
        setattr(ndarray, f"__i{short}__", in_place(name))
    for name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides"):  # as quick as CuPy's
        setattr(ndarray, name, property(operator.attrgetter(f"_values.{name}")))
    for kind in (bool, int, float, complex):
        setattr(ndarray, f"__{kind.__name__}__", lambda self, kind=kind: kind(self.get()))


_add_operators()
