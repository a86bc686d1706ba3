"""The most multiply-adds that this CPU can do. A matrix product falls short of that."""

from __future__ import annotations

import ctypes
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from llvmlite import binding, ir

#: Independent sums: enough for two units of latency 6, and few enough for 16 registers.
_CHAINS = 12
_STEPS = 1 << 22


def _loop(dtype: np.dtype, lanes: int) -> ir.Module:
    """``spin(steps, sums)``: a step turns each of `_CHAINS` vectors x into ``x * sums[-2] + sums[-1]``."""
    module, count = ir.Module(), ir.IntType(64)
    vector = ir.VectorType(ir.FloatType() if dtype == np.float32 else ir.DoubleType(), lanes)
    fma = ir.Function(
        module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f{8 * dtype.itemsize}"
    )
    spin = ir.Function(module, ir.FunctionType(ir.VoidType(), [count, vector.as_pointer()]), "spin")
    entry, body, end = (spin.append_basic_block() for _ in range(3))
    builder = ir.IRBuilder(entry)
    places = [builder.gep(spin.args[1], [count(i)]) for i in range(_CHAINS + 2)]
    *firsts, factor, term = (builder.load(place, align=1) for place in places)
    builder.branch(body)

    builder.position_at_end(body)
    left, sums = builder.phi(count), [builder.phi(vector) for _ in firsts]
    lasts = [builder.sub(left, count(1)), *(builder.call(fma, [x, factor, term]) for x in sums)]
    for variable, first, last in zip([left, *sums], [spin.args[0], *firsts], lasts, strict=True):
        variable.add_incoming(first, entry)
        variable.add_incoming(last, body)
    builder.cbranch(builder.icmp_signed(">", lasts[0], count(0)), body, end)

    builder.position_at_end(end)
    for last, place in zip(lasts[1:], places, strict=False):
        builder.store(last, place, align=1)
    builder.ret_void()
    return module


def operations(dtype: np.dtype, threads: int, steps: int = _STEPS) -> float:
    """Per second, with nothing but the widest multiply-adds in registers. Each counts as two."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features()
    lanes = (64 if features.get("avx512f") else 32 if features.get("avx") else 16) // dtype.itemsize
    target = binding.Target.from_default_triple()
    machine = target.create_target_machine(binding.get_host_cpu_name(), features.flatten(), opt=3)
    sums = np.zeros((threads, _CHAINS + 2, lanes), dtype)
    sums[:, -2:] = 1

    with (
        binding.create_mcjit_compiler(binding.parse_assembly(str(_loop(dtype, lanes))), machine) as engine,
        ThreadPoolExecutor(threads) as pool,
    ):
        spin = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)(engine.get_function_address("spin"))

        def on_all_threads() -> None:
            sums[:, :-2] = 0
            list(pool.map(lambda own: spin(steps, own.ctypes.data), sums))

        seconds = min(timeit.repeat(on_all_threads, number=1, repeat=60))
    return 2 * float(sums[:, :-2].sum(dtype=np.float64)) / seconds  # each multiply-add has added one
