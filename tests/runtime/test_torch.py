import pytest
from runtime_kernels import copy_rows, declared_scale, scale, two_step_sum

import ptoc

torch = pytest.importorskip("torch")


def whole_numbers(*shape, dtype=torch.float32):
    return torch.randint(-9, 9, shape, generator=torch.Generator().manual_seed(0)).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int8])
def test_host_tensors_run_in_the_emulator(dtype):
    x, y = whole_numbers(64, 5, dtype=dtype).T[1:], torch.zeros(4, 64)
    ptoc.kernel(copy_rows)[4].check(y, x)
    assert torch.equal(y, x.float())


def test_torch_in_gives_torch_out():
    x = whole_numbers(3, 400).requires_grad_()
    total = two_step_sum()(x, out_dtype=torch.bfloat16)
    assert total.dtype == torch.bfloat16 and torch.equal(total, x.sum(1).bfloat16())


def test_a_tensor_with_no_plain_memory_is_refused():
    for x in (torch.empty(8, device="meta"), torch.ones(8).to_sparse()):
        with pytest.raises(ptoc.Error, match="argument x"):
            declared_scale()(torch.zeros(8), x)


def test_custom_ops_run_eagerly_and_compiled():
    times = ptoc.torch.custom_op("ptoc_tests::scale", declared_scale())
    total = ptoc.torch.custom_op("ptoc_tests::total", two_step_sum())

    def model(x, factor):
        sums = total(x + 1, out_dtype=torch.float32)
        y = torch.empty_like(sums)
        times(y, sums, factor, BLOCK=32)
        return y - 1

    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for rows, factor in ((3, 0.5), (5, 3.0)):
        x = whole_numbers(rows, 400)
        wanted = (x + 1).sum(1) * factor - 1
        assert torch.equal(model(x, factor), wanted) and torch.equal(compiled(x, factor), wanted)


def test_torch_must_be_told_truly_what_a_kernel_writes():
    with pytest.raises(ptoc.Error, match="mutates="):
        ptoc.torch.custom_op("ptoc_tests::untold", ptoc.kernel(scale)[1])
    misled = ptoc.torch.custom_op("ptoc_tests::misled", ptoc.kernel(scale)[1], mutates=["x"])
    with pytest.raises(ptoc.Error, match="writes y"):
        misled(torch.zeros(8), torch.ones(8))


def test_cuda_tensors_run_on_torchs_stream(gpu):
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of torch")
    kernel, x = declared_scale(), whole_numbers(1000).cuda()
    y, graph = torch.zeros_like(x), torch.cuda.CUDAGraph()
    kernel.warmup(y, x)
    with torch.cuda.graph(graph):
        kernel(y, x)
    x += 1
    graph.replay()
    assert torch.equal(y, 2 * x)
