"""Every kind of variant compiles with NVRTC for four generations of card, with no warning and no spill."""

import itertools

import numpy as np
import pytest

import gpukern as gk
from gpukern.backends.cuda import source, variants
from gpukern.backends.cuda.driver import Device
from gpukern.kernels.formula import OPERATIONS
from gpukern.kernels.inverse import InverseDistance, InverseDistanceWithin, NearInverseDistance
from gpukern.kriging.simulation.waves import GROUP, Wave
from tests import zoo
from tests.cuda.device import emulated

pytest.importorskip("cuda.bindings.nvrtc")
from tools import nvrtc, sass
from tools.sass import program

F4, F8 = np.dtype(np.float32), np.dtype(np.float64)
GAUSSIAN, MIXED = gk.Gaussian(gamma=1), zoo.POSITIVE[-1]
#: With MIXED's log form and INVERSE, this has every operation and every kind of metric.
SIGNED = gk.Sigmoid() * gk.Cressman(gamma=1) + gk.Wendland(gamma=1)
INVERSE = InverseDistance(power=2.5, lengths=(1, 1), least=1e-12)


def reduce(kernel, dim, dtype, columns, options=""):
    flags = [option in options for option in ("shifted", "moments", "labels", "lines")]
    return variants.reduce(program(kernel, dim, dtype, "split" in options), columns, *flags)


def kinds():
    """Each option alone and all together, and the largest variants that each kernel is given."""
    for dtype in (F4, F8):
        for options in ("", "split shifted", "split shifted moments labels"):
            yield reduce(GAUSSIAN, 2, dtype, 2, options)
        yield reduce(MIXED, 2, dtype, 2, "shifted labels")
        yield reduce(SIGNED, 3, dtype, 64)
        yield reduce(GAUSSIAN, 24, dtype, 1)
        yield reduce(GAUSSIAN, 784, dtype, 64)
        yield reduce(MIXED, 9, dtype, 3, "split shifted moments labels")
        yield from (variants.fill(program(SIGNED, dim, dtype)) for dim in (2, 100))
        yield from (variants.merge(dtype), variants.matmul(dtype))
        yield from (variants.carry(dtype, last) for last in (False, True))
        yield variants.scatter(dtype, 3, 4, 16 if dtype == F4 else 40)
        yield from (variants.scatter(dtype, 2, 2, 16, pole) for pole in [(2, False), (3, True)])
        yield from (variants.scatter(dtype, dim, columns) for dim, columns in [(1, 2), (2, 2), (3, 4)])
        for kernel, dim, columns in [(GAUSSIAN, 2, 2), (gk.Laplacian(gamma=1), 6, 2), (GAUSSIAN, 1, 1)]:
            yield variants.outer(program(kernel, 1, dtype, True), dim, columns)
        yield from (variants.gather(dtype, dim) for dim in (1, 2, 3))
    yield from (reduce(GAUSSIAN, 2, F4, 2, options) for options in ("moments", "labels"))
    yield reduce(INVERSE, 2, F8, 2)
    near = NearInverseDistance(bandwidth=1, power=2.5, least=1e-9, series=(0.1,) * 16)
    yield from (reduce(near, 2, dtype, 2, "split") for dtype in (F4, F8))
    yield reduce(InverseDistanceWithin(bandwidth=1, power=2, least=1e-9, radius=1), 2, F8, 2, "split")
    yield from (reduce(Wave(), dim, F8, GROUP) for dim in (3, 4))
    yield from (reduce(GAUSSIAN, 2, dtype, 2, "split lines") for dtype in (F4, F8))
    yield reduce(gk.Matern(gamma=1) + GAUSSIAN, 2, F4, 4, "split lines")
    yield reduce(GAUSSIAN, 3, F4, 2)  # the most that is held to 64 registers
    for patch_program in (program(MIXED, 3, F8), program(GAUSSIAN, 24, F8), program(SIGNED, 100, F8)):
        yield from (variants.factor(patch_program), variants.krige(patch_program, True))
    yield variants.krige(program(GAUSSIAN, 2, F8), False)
    yield from (variants.curve(), variants.boxes(2, False), variants.boxes(6, True))
    yield from (variants.search(2, True, False), variants.search(6, False, True))
    yield from (variants.nearest(2), variants.nearest(10), variants.sift(F4), variants.sift(F8))
    yield from (variants.cover(2), variants.cover(3), variants.distinct(), variants.totals())
    yield from (variants.pack(*types) for types in itertools.product((F4, F8), repeat=2))
    yield from (variants.look_up(F4, F4, 2), variants.look_up(F8, F8, 5), *map(variants.cells, (1, 2, 3)))


def label(variant):
    return "-".join(
        [variant.name, variant.dtype.name, *(f"{name}={value}" for name, value in variant.constants)]
    )


#: Compiled without ``--full``: each file's first kind, and three that add operations, options and float64.
FEW = [
    *{variant.name: variant for variant in reversed(list(kinds()))}.values(),
    reduce(MIXED, 2, F4, 2, "shifted labels"),
    reduce(GAUSSIAN, 2, F8, 2, "split shifted moments labels"),
    reduce(INVERSE, 2, F8, 2),
]


@pytest.mark.full_unless(
    cell=lambda variant, architecture: (
        variant in FEW if architecture == "sm_90" else variant == reduce(GAUSSIAN, 2, F4, 2)
    )
)
@pytest.mark.parametrize("architecture", nvrtc.ARCHITECTURES)
@pytest.mark.parametrize("variant", list(kinds()), ids=label)
def test_it_compiles_without_a_warning_or_a_spill(variant, architecture):
    cubin = nvrtc.compile_variant(variant, architecture)
    assert (cubin.warnings, cubin.local_bytes) == ([], 0)
    assert nvrtc.occupancy(cubin, variant["THREADS"], architecture) > 0


def test_even_the_few_kinds_cover_every_kernel_and_every_operation():
    assert set(FEW) <= set(kinds())
    assert {variant.name for variant in FEW} == {path.stem for path in source.FOLDER.glob("*.cu")}
    used = {step.operation for variant in FEW if variant.program for step in variant.program.formula.steps}
    assert used >= set(OPERATIONS)


def test_the_text_is_ascii_and_cupys_own_compiler_takes_it(monkeypatch):
    """CuPy writes the text to a file in the locale's encoding."""
    assert all(variant.text().isascii() for variant in kinds())
    compiler = pytest.importorskip("cupy.cuda.compiler")
    monkeypatch.setattr(compiler, "_get_arch_for_options_for_nvrtc", lambda arch: ("-arch=sm_90", "cubin"))
    image, _ = compiler.compile_using_nvrtc(next(kinds()).text(), source.OPTIONS)
    assert image.startswith(b"\x7fELF")


def test_a_warning_and_a_spill_would_be_seen(monkeypatch):
    text = """extern "C" __global__ void k(float* p, int i) {
        int unused;
        float local[64];
        for (int j = 0; j < i; ++j) local[j] = p[j];
        *p = local[i / 2];
    }"""
    monkeypatch.setattr(source, "_read", lambda name: text)
    cubin = nvrtc.compile_variant(variants.merge(F4), "sm_90")
    assert cubin.warnings and cubin.local_bytes == 256


def test_the_default_gaussian_smooth_takes_at_most_nine_instructions_a_pair(monkeypatch, rng):
    launched, launch = [], Device.launch
    monkeypatch.setattr(Device, "launch", lambda *given: launched.append(given[1]) or launch(*given))
    X = rng.random((100, 2), "f4")
    with emulated():
        gk.smooth(GAUSSIAN, X, X, X[:, 0], backend="cuda")
    (variant,) = {variant for variant in launched if variant.name == "reduce"}
    assert variant == sass.main_variants()["Gaussian smooth, 2-D"]
    cubin = nvrtc.compile_variant(variant, "sm_90")
    loop = sass.inner_loop(variant, cubin)
    assert 7 <= loop.instructions <= 9 and loop.special == 1 and cubin.local_bytes == 0
    assert nvrtc.occupancy(cubin, variant["THREADS"], "sm_90") >= 0.5


@pytest.mark.full_unless(cell=lambda name: name in ("Gaussian smooth, 2-D", "matmul"))
@pytest.mark.parametrize("name", ["Gaussian smooth, 2-D", "Gaussian smooth, 128-D", "matmul", "scatter, 2-D"])
def test_float32_inner_loops_hold_no_double_tensor_or_atomic_instruction(name):
    loops = nvrtc.innermost_loops(nvrtc.compile_variant(sass.main_variants()[name], "sm_90"))
    opcodes = {op.partition(".")[0] for loop in loops if any(op[:3] == "LDS" for op in loop) for op in loop}
    assert "FFMA" in opcodes
    assert not opcodes & {
        "DFMA",
        "DADD",
        "DMUL",
        "F2F",
        "HMMA",
        "HGMMA",
        "ATOM",
        "ATOMG",
        "ATOMS",
        "RED",
        "REDG",
    }


def test_the_report_has_a_line_for_each_variant(monkeypatch, capsys):
    some = dict(list(sass.main_variants().items())[-2:])
    monkeypatch.setattr(sass, "main_variants", lambda: some)
    sass.main(["--arch", "sm_80"])
    head, *lines = capsys.readouterr().out.splitlines()
    assert head.split()[:5] == ["sm_80", "registers", "spilled", "shared", "occupancy"]
    assert [line[:24].strip() for line in lines] == list(some)


def test_a_gaussian_smooth_on_a_grid_takes_at_most_seven_and_a_half_instructions_a_pair(monkeypatch, rng):
    launched, launch = [], Device.launch
    monkeypatch.setattr(Device, "launch", lambda *given: launched.append(given[1]) or launch(*given))
    X, grid = rng.random((100, 2), "f4"), gk.Grid([(0, 1), (0, 1)], shape=(300, 70))
    with emulated():
        gk.smooth(GAUSSIAN, grid, X, X[:, 0], method="direct", backend="cuda")
    (variant,) = {variant for variant in launched if variant.name == "reduce"}
    assert variant == sass.main_variants()["  on a grid (lines)"]
    loop = sass.inner_loop(variant, nvrtc.compile_variant(variant, "sm_90"))
    assert 4 <= loop.instructions <= 7.5 and loop.special == 1
