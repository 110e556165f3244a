"""PyTorch's tensors and operators, on the CPU and on CUDA: against its own products, on its own sample inputs."""

import copy
import pickle

import pytest

import anygemm
from conftest import integers, need, package

torch = package("torch")
ours = package("anygemm.torch")
assert_close = torch.testing.assert_close

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128]
OPERATORS = {"matmul": ours.matmul, "mm": ours.matmul, "bmm": ours.matmul, "nn.functional.linear": ours.linear}


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        need("cuda", torch.cuda.is_available(), "PyTorch finds no GPU")
    return request.param


def tensor(*shape, device="cpu", dtype=torch.float32, seed=0):
    return torch.from_numpy(integers(*shape, seed=seed)).to(device, dtype)


def samples(name, device, dtype):
    """PyTorch's operator, and its arguments in each sample."""
    package("expecttest")
    infos = package("torch.testing._internal.common_methods_invocations").op_db
    info = next(info for info in infos if info.name == name and not info.variant_test_name)
    found = [(sample.input, *sample.args) for sample in info.sample_inputs(device, dtype, requires_grad=True)]
    assert found
    return info.op, found


def with_gradients(function, arguments):
    result = function(*arguments)
    seed = tensor(*result.shape, device=result.device, dtype=result.dtype)
    return [result, *torch.autograd.grad(result, [x for x in arguments if x.requires_grad], seed)]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", OPERATORS)
def test_pytorchs_samples_give_its_results_and_gradients(name, dtype, device):
    theirs, all_arguments = samples(name, device, dtype)
    wide = torch.complex128 if dtype.is_complex else torch.float64
    for arguments in all_arguments:
        expected = with_gradients(theirs, [x.detach().to(wide).requires_grad_() for x in arguments])
        for found, exact in zip(with_gradients(OPERATORS[name], arguments), expected, strict=True):
            assert found.dtype == dtype
            # A few roundings of the largest element.
            slack = 8 * torch.finfo(dtype).eps * max([1.0, *exact.abs().flatten().tolist()])
            assert_close(found.to(wide), exact, rtol=0, atol=slack)


@pytest.mark.parametrize("name", OPERATORS)
def test_opcheck_passes(name, device):
    _, all_arguments = samples(name, device, torch.float32)
    for arguments in all_arguments:
        if name != "nn.functional.linear":
            torch.library.opcheck(torch.ops.anygemm.matmul, arguments)
        elif arguments[1].ndim == 2:
            torch.library.opcheck(torch.ops.anygemm.linear, (*arguments, None)[:3])


@pytest.mark.parametrize("shape", [(3, 6, 5), (6, 5)])
def test_groups_have_the_gradients_of_a_loop(shape, device):
    sizes, parts = torch.tensor([2, 0, 3], device=device), [slice(2), slice(0), slice(2, 5)]
    a, b = (tensor(*shape, device=device).requires_grad_() for shape in [(7, 6), shape])

    def loop(a, b):
        if b.ndim == 2:
            return torch.stack([a[:, part] @ b[part] for part in parts])
        return torch.cat([*(a[part] @ expert for part, expert in zip(parts, b)), a.new_zeros(2, 5)])

    assert_close(with_gradients(lambda a, b: ours.grouped_matmul(a, b, sizes), [a, b]), with_gradients(loop, [a, b]))
    torch.library.opcheck(torch.ops.anygemm.grouped_matmul, (a, b, sizes))


def test_second_derivatives_and_complex_groups_are_right():
    a, b, bias = (torch.randn(shape, dtype=torch.complex128, requires_grad=True) for shape in [(4, 3), (2, 3, 3), (3,)])
    sizes = torch.tensor([1, 3])
    assert torch.autograd.gradgradcheck(lambda a, b, bias: ours.linear(a, b[0], bias), (a, b, bias))
    assert torch.autograd.gradgradcheck(lambda a, b: ours.grouped_matmul(a, b, sizes), (a, b))


def network(device):
    torch.manual_seed(0)
    layers = torch.nn.Linear(32, 64), torch.nn.ReLU(inplace=True), torch.nn.Linear(64, 16, bias=False)
    theirs = torch.nn.Sequential(*layers).to(device)
    return ours.patch(copy.deepcopy(theirs)), theirs


def step(model, x):
    result = model(x)
    return [result, *torch.autograd.grad(result.float().square().sum(), list(model.parameters()))]


def test_a_patched_model_keeps_its_state_and_its_results(device):
    patched, theirs = network(device)
    assert [type(module) for module in pickle.loads(pickle.dumps(patched))[::2]] == [ours.Linear] * 2
    assert_close(patched.state_dict(), theirs.state_dict())
    x = tensor(3, 5, 32, device=device)
    assert_close(step(patched, x), step(theirs, x), rtol=1e-5, atol=1e-4)


def test_autocast_multiplies_in_its_type_and_keeps_the_parameters(device):
    patched, theirs = network(device)
    x = tensor(3, 5, 32, device=device)
    with torch.autocast(device, torch.bfloat16):
        found, expected = step(patched, x), step(theirs, x)
        assert ours.matmul(x.double(), x.double().mT).dtype == torch.float64
    assert [x.dtype for x in found] == [torch.bfloat16] + [torch.float32] * 3
    for found, expected in zip(found, expected):
        assert_close(found, expected, rtol=0, atol=0.02 * expected.abs().max().item())


def test_a_model_compiles_to_one_graph_whose_lengths_change(device):
    patched, _ = network(device)
    compiled = torch.compile(patched, fullgraph=True, dynamic=True)
    for length, is_cast in [(5, False), (9, False), (7, True)]:
        x = tensor(3, length, 32, device=device)
        with torch.autocast(device, torch.bfloat16, enabled=is_cast):
            for found, expected in zip(step(compiled, x), step(patched, x)):
                assert_close(found, expected, rtol=0, atol=(0.02 if is_cast else 1e-5) * expected.abs().max().item())


def test_tensors_are_multiplied_where_they_lie(device):
    x, w, bias = (tensor(*shape, device=device, dtype=torch.bfloat16) for shape in [(2, 3, 2, 8, 40), (24, 40), (24,)])
    assert_close(
        anygemm.matmul(x[:, ::2], w.T, epilogue="relu(acc + bias)", bias=bias), (x[:, ::2] @ w.T + bias).relu()
    )
    assert_close(anygemm.matmul(x[0, 0, 0, 0], w[0].float()), x[0, 0, 0, 0].float() @ w[0].float())
    assert_close(
        anygemm.matmul(anygemm.Gather(w, rows=[3, 1]), w.T, out_dtype=torch.float32), (w[[3, 1]] @ w.T).float()
    )
    small = w.to(torch.float8_e4m3fn)
    assert_close(anygemm.matmul(small, small.T), w @ w.T)
    assert_close(anygemm.matmul(w.to(torch.int8), w.to(torch.int8).T), (w.float() @ w.float().T).int())
    z = torch.complex(w.float(), w.flip(0).float())
    assert_close(anygemm.matmul(z.conj().imag, z.mH), -z.imag.to(z.dtype) @ z.mH)
    w[:, 0] = -8
    packed = anygemm.Quantised.quantise(w, "int4")
    assert_close(anygemm.matmul(x, packed.T), x @ w.T)
    assert_close(packed.dequantise(torch.bfloat16, like=x), w)
    sparse = anygemm.Sparse.prune(w)
    assert_close(anygemm.matmul(x[0, 0, 0], sparse.T), x[0, 0, 0] @ sparse.decompress(like=x).T)


def test_a_gradient_is_never_lost_in_silence():
    w, x = tensor(3, 3).requires_grad_(), tensor(3, 3)
    with pytest.raises(RuntimeError, match="requires a gradient"):
        anygemm.matmul(x, w)
    loss = (w * x).sum()
    with torch.no_grad():
        anygemm.matmul(w, w, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(RuntimeError, match="must have one type"):
        ours.matmul(w, x.double())
    with pytest.raises(RuntimeError, match="use anygemm.matmul"):
        ours.matmul(x.long(), x.long())


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
class TestStreams:
    def test_work_follows_the_current_stream(self, device):
        x = torch.zeros(256, 256, device=device)
        anygemm.matmul(x, x)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)
            x.fill_(1)
            assert anygemm.matmul(x, x).eq(256).all()

    def test_graphs_replay_a_training_step_and_quantised_weights(self, device):
        patched, theirs = network(device)
        x, w = (
            tensor(3, 5, 32, device=device),
            tensor(48, 32, device=device).index_fill(1, torch.tensor([0], device=device), -8),
        )
        packed, graph = anygemm.Quantised.quantise(w, "int4"), torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            step(theirs, x)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            found = [*step(patched, x), anygemm.matmul(x, packed.T)]
        for seed in (1, 2):
            x.copy_(tensor(3, 5, 32, seed=seed))
            graph.replay()
            assert_close(found, [*step(theirs, x), x @ w.T], rtol=1e-5, atol=1e-4)

    def test_synchronize_raises_a_fault_and_devices_must_agree(self, device):
        x = tensor(4, 4, device=device)
        anygemm.matmul(anygemm.Gather(x, rows=torch.tensor([9], device=device)), x)
        with pytest.raises(anygemm.Fault, match="row 9"):
            anygemm.synchronize()
        with pytest.raises(ValueError, match="b is on cpu"):
            anygemm.matmul(x, x.cpu())
        assert_close(anygemm.matmul(x, x.cpu(), device="cuda"), x @ x)


def test_a_patched_language_model_gives_the_same_greedy_tokens():
    transformers, name = package("transformers"), "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(name)(
        "The history of matrix multiplication", return_tensors="pt"
    )
    expected = model.generate(**prompt, max_new_tokens=32, min_new_tokens=32, do_sample=False)
    assert sum(isinstance(module, ours.Linear) for module in ours.patch(model).modules()) == 211
    assert_close(model.generate(**prompt, max_new_tokens=32, min_new_tokens=32, do_sample=False), expected)


def test_forward_mode_gradients_are_refused_and_never_zero():
    x = torch.ones(3, 3)
    for product in (ours.matmul, ours.linear):
        with pytest.raises(NotImplementedError, match="forward-mode"):
            torch.func.jvp(lambda y: product(y, x), (x,), (x,))


def test_a_triangle_of_numpy_arrays_goes_into_a_tensor():
    x, out = torch.ones(2, 2).numpy(), torch.zeros(2, 2)
    assert anygemm.matmul(x, x, out=out, triangle="lower", device="cpu").tolist() == [[2, 0], [2, 2]]
