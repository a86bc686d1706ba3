"""The operations in PyTorch, against finite differences and the whole matrix."""

import gc
import weakref
from pathlib import Path

import numpy as np
import pytest

import gpukern as gk
from tests.cuda.device import has_gpu

pytestmark = pytest.mark.full


@pytest.fixture(autouse=True)
def _torch():
    """PyTorch takes seconds to import, so only a run that has these tests does."""
    global torch
    torch = pytest.importorskip("torch")


def tensors(rng, *shapes):
    return [torch.tensor(rng.random(shape) + 0.1, requires_grad=True) for shape in shapes]


def ours(h, X, Y, values):
    return gk.smooth(gk.Gaussian(bandwidth=h), X, Y, values).sin().sum()


def whole(h, X, Y, values):
    logs = ((X[..., :, None, :] - Y[..., None, :, :]) / h).square().sum(-1) / -2
    return (logs.softmax(-1) @ values).sin().sum()


def with_gradients(function, *arrays):
    out = function(*arrays)
    return out, torch.autograd.grad(out.sum(), arrays)


OPERATIONS = {
    "kernel_sum": lambda k, X, Y, w, **o: gk.kernel_sum(k, X, Y, w, **o),
    "smooth": lambda k, X, Y, w, **o: gk.smooth(k, X, Y, w * w, sample_weight=w, **o),
    "log_kernel_sum": lambda k, X, Y, w, **o: gk.log_kernel_sum(k, X, Y, w, **o),
    "log_weights": lambda k, X, Y, w, **o: gk.log_kernel_sum(k, X, Y, log_weights=60 * w, **o),
    "kernel_matrix": lambda k, X, Y, w, **o: gk.kernel_matrix(k, X, **o),
    "sqdist": lambda k, X, Y, w, **o: gk.sqdist(X, Y, **o),
}


@pytest.mark.parametrize("batch", [(), (2,)], ids=["one", "batch"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_gradcheck(name, batch, backend, rng):
    def function(h, scale, angle, *arrays):
        k = scale * gk.Gaussian(bandwidth=h, angle=90 * angle) + gk.Matern(gamma=h[0])
        return OPERATIONS[name](k, *arrays, backend=backend)

    arrays = tensors(rng, 2, (), (), (*batch, 3, 2), (*batch, 4, 2), (*batch, 4))
    assert torch.autograd.gradcheck(function, arrays, fast_mode=backend != "numpy")


@pytest.mark.parametrize("geometry", [gk.Sphere(radius=50), gk.Periodic((0.7, None))], ids=str)
@pytest.mark.parametrize("name", OPERATIONS)
def test_gradcheck_in_a_geometry(name, geometry, rng):
    def function(h, *arrays):
        return OPERATIONS[name](gk.Matern(bandwidth=h), *arrays, geometry=geometry)

    assert torch.autograd.gradcheck(function, tensors(rng, (), (3, 2), (4, 2), 4))


@pytest.mark.parametrize("axes", [(0, 0, 0, 0), (0, None, None, None), (None, 0, None, None)], ids=str)
def test_vmap_inside_and_outside_a_gradient(axes, rng):
    shapes = zip(axes, [(), (5, 2), (7, 2), (7, 2)], strict=True)
    arrays = tensors(rng, *((3, *shape) if axis == 0 else shape for axis, shape in shapes))

    def both(loss):
        outside = torch.vmap(torch.func.grad(loss, (0, 1, 2, 3)), axes)(*arrays)
        return with_gradients(torch.vmap(loss, axes), *arrays), outside

    torch.testing.assert_close(both(ours), both(whole))
    plain = [array.detach() for array in arrays]
    torch.testing.assert_close(torch.vmap(ours, axes)(*plain), torch.vmap(whole, axes)(*plain))


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_it_compiles_as_one_graph(compiler, rng):
    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, backend=compiler)
    for rows in (5, 9, 11):  # the second size makes the graph's shapes symbolic
        arrays = tensors(rng, 2, (rows, 2), (rows + 2, 2), (rows + 2, 3))
        torch.testing.assert_close(with_gradients(compiled, *arrays), with_gradients(whole, *arrays))


@pytest.mark.parametrize("geometry", [None, gk.Sphere(radius=50), gk.Periodic((0.7, None))], ids=str)
@pytest.mark.parametrize("name", OPERATIONS)
def test_every_operation_compiles(name, geometry, rng):
    def function(*arrays):
        return OPERATIONS[name](2 * k, *arrays, geometry=geometry)

    torch.compiler.reset()
    k, arrays = gk.Matern(bandwidth=0.4), tensors(rng, (3, 2), (4, 2), 4)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    found, wanted = (torch.autograd.grad(f(*arrays).sum(), arrays[0]) for f in (compiled, function))
    torch.testing.assert_close(found, wanted)


def test_a_kernel_sees_each_step_of_an_optimiser(rng):
    h, X = torch.nn.Parameter(torch.tensor(0.5)), rng.random((6, 2))
    k, optimiser = gk.Gaussian(bandwidth=h), torch.optim.SGD([h], lr=0.01)
    gk.kernel_matrix(k, X).sum().backward()
    optimiser.step()
    assert h.item() < 0.5
    with torch.no_grad():
        np.testing.assert_allclose(
            gk.kernel_matrix(k, X), gk.kernel_matrix(gk.Gaussian(bandwidth=h.item()), X)
        )


def test_short_floats_give_float32_and_get_their_own_type_back(rng):
    X = torch.tensor(rng.random((4, 2)), dtype=torch.bfloat16, requires_grad=True)
    out = gk.sqdist(X)
    out.sum().backward()
    assert out.dtype == torch.float32 and gk.sqdist(X, dtype=torch.float64).dtype == torch.float64
    torch.testing.assert_close(X.grad, (4 * (4 * X.float() - X.float().sum(0))).bfloat16())


def test_second_derivatives_and_forward_mode_are_refused_by_name(rng):
    h, *others = tensors(rng, (), (3, 2), (4, 2), (4, 1))
    (first,) = torch.autograd.grad(ours(h, *others), h, create_graph=True)
    for attempt in (
        first.backward,
        lambda: torch.func.hessian(ours)(h, *others),
        lambda: torch.func.jvp(lambda h: ours(h, *others), (h,), (h,)),
    ):
        with pytest.raises(NotImplementedError, match="no second derivative, and no forward mode"):
            attempt()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward mode"):
        X = others[0].detach()
        gk.sqdist(torch.autograd.forward_ad.make_dual(X, X))


def test_a_call_leaves_nothing_behind(rng):
    k, (X,) = gk.Gaussian(gamma=1), tensors(rng, (3, 2))
    gk.kernel_matrix(k, X).sum().backward()
    k = weakref.ref(k)
    gc.collect()
    assert k() is None


def test_what_has_no_gradient_says_so(rng):
    (X,) = tensors(rng, (3, 2))
    with pytest.raises(ValueError, match="requires gradients"):
        gk.nearest(X, X)
    with pytest.raises(ValueError, match="out= takes no"):
        gk.sqdist(X, out=np.empty((3, 3)))


def test_the_manuals_example_runs(rng):
    page = (Path(__file__).parents[2] / "docs" / "guides" / "gradients.md").read_text(encoding="utf-8")
    X = rng.random((600, 2), np.float32)
    y = np.sin(12 * X[:, 0]) + rng.normal(0, 0.1, 600).astype(np.float32)
    exec(page.partition("```py\n")[2].partition("```")[0], {"gk": gk, "X": X, "y": y})


def test_numpy_arrays_compile_beside_a_tracked_bandwidth(rng):
    X, (h,) = rng.random((5, 2)), tensors(rng, ())
    torch.compiler.reset()
    compiled = torch.compile(lambda h: ours(h, X, X, X), backend="aot_eager")
    torch.testing.assert_close(
        with_gradients(compiled, h), with_gradients(lambda h: whole(h, *[torch.tensor(X)] * 3), h)
    )


def test_the_operators_are_kept_out_of_cuda_graphs(rng):
    if not hasattr(torch.Tag, "cudagraph_unsafe"):
        pytest.skip("this PyTorch has no such tag")
    ours(*tensors(rng, (), (5, 2), (7, 2), (7, 1)))
    for operator in (torch.ops.gpukern.forward, torch.ops.gpukern.backward):
        assert torch.Tag.cudagraph_unsafe in operator.default.tags


@pytest.mark.parametrize("mode", ["eager", "reduce-overhead"])
def test_gradients_of_cuda_tensors_are_those_of_the_whole_matrix(mode, rng):
    if not (has_gpu() and torch.cuda.is_available()):
        pytest.skip("PyTorch has no GPU")
    check_gradients_on("cuda", mode, rng)


@pytest.mark.parametrize("mode", ["eager", "reduce-overhead"])
def test_that_check_of_cuda_tensors_passes_on_the_cpu(mode, rng):
    check_gradients_on("cpu", mode, rng)


def check_gradients_on(device, mode, rng):
    torch.compiler.reset()
    function = ours if mode == "eager" else torch.compile(ours, fullgraph=True, mode=mode)
    for _ in range(3):  # a CUDA graph is warmed up, then recorded, then replayed
        on_host = tensors(rng, (2,), (70, 2), (300, 2), (300, 2))
        arrays = [array.detach().to(device).requires_grad_() for array in on_host]
        out, gradients = with_gradients(function, *arrays)
        assert {found.device for found in (out, *gradients)} == {arrays[0].device}
        torch.testing.assert_close((out, gradients), with_gradients(whole, *on_host), check_device=False)
