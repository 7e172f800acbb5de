"""The families' plans held against PyTorch, and the variants that PyTorch runs."""

import contextlib
import sys

import pytest
from test_families import BEAMS, ODD, SHORT, case_of, run

from plugbench.device import torch_bridge
from plugbench.device.memory import Memory
from plugbench.suite import attention, catalog
from plugbench.verify.buffers import Buffers
from scripted import kinds


@contextlib.contextmanager
def judged(cpu, name, shape, dtype="fp32"):
    """Gives the tensors, for torch to fill the outputs of; the plan must then find them right."""
    plan = catalog.plan(case_of(name, shape, dtype))
    with contextlib.closing(Memory(cpu)) as memory:
        buffers = Buffers(plan, cpu, memory, seed=3)
        buffers.prepare()
        assert buffers.scan().bad_output_bytes == plan.bytes_written() > 0
        buffers.prepare()
        yield {t.name: torch_bridge.view(cpu, t, buffers.addresses[t.name]) for t in plan.tensors}
        scan = buffers.scan()
        assert (scan.bad_output_bytes, scan.modified, scan.guards) == (0, {}, {})


def test_the_views_are_those_that_mllama_makes(torch):
    plan = catalog.plan(case_of("strided_qkv/tuned", "5x11"))
    q = torch.empty(5, 6144).split([4096, 1024, 1024], -1)[0].view(5, 32, 128)
    k, v = (t.view(11, 8, 128) for t in torch.empty(11, 2048).split(1024, -1))
    made = {"q": q.transpose(0, 1).view(8, 4, 5, 128)}
    made |= {n: t.transpose(0, 1)[:, None].expand(8, 4, 11, 128) for n, t in (("k", k), ("v", v))}
    for name, view in made.items():
        tensor = plan.tensor(name)
        assert (tensor.shape, tensor.strides) == (view.shape, view.stride())
        assert tensor.offset == view.storage_offset()


def test_packing_is_contiguous(cpu, torch):
    with judged(cpu, "strided_qkv/tuned", ODD) as t:
        for name in "qkv":
            t[f"{name}_out"][:] = t[name].contiguous()


def test_attention_is_a_masked_softmax_in_float64(cpu, torch):
    with judged(cpu, "strided_qkv/tuned", "attend-5x11") as t:
        scores = t["q"].double() @ t["k"].double().mT / 128**0.5 + t["mask"]
        assert t["mask"].isinf().any()
        t["attended"][:] = scores.softmax(-1) @ t["v"].double()


def test_routing_is_a_stable_sort_by_expert(cpu, torch):
    with judged(cpu, "graph_workspace/tuned", "37x64") as t:
        order = t["experts"].flatten().sort(stable=True).indices
        by_expert = t["tokens"][order // 2]
        t["rows"].view(-1)[order] = torch.arange(74, dtype=torch.int32)
        t["returned"][:] = by_expert[t["rows"].long()]


@pytest.mark.parametrize(("shape", "own"), [("mamba-2x2", slice(0, 1)), (BEAMS, slice(1, 3))])
def test_paging_is_indexing_by_sequence_and_beam(cpu, torch, shape, own):
    with judged(cpu, "paged_state/tuned", shape, "bf16") as t:
        for kind in ("state", "conv"):
            pool = t[f"{kind}_pool"].unflatten(1, (int(t["limits"][0]), -1))[:, :, own]
            pool[:, t["storing"].long()] = t[kind].unflatten(1, (len(t["storing"]), -1))
            t[f"{kind}_out"][:] = pool[:, t["loading"].long()].flatten(1, 2)


def test_the_layer_gives_back_its_input(cpu, torch):
    with judged(cpu, "context_memory/corrected", "prompts-5") as t:
        for number in range(5):
            wide = t[f"request_{number}"].repeat(1, 8).unflatten(1, (8, 8, 512))
            t[f"answer_{number}"][:] = wide.diagonal(dim1=1, dim2=2).mT.flatten(1)


@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp32"])
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("strided_qkv/torch", ODD),
        ("strided_qkv/torch", "0x7"),
        ("strided_qkv/torch", "attend-37x101"),
        ("strided_qkv/on_views", "attend-37x101"),
        ("strided_qkv/tuned", "attend-37x101"),
        ("paged_state/torch", BEAMS),
    ],
)
def test_what_torch_runs_is_right(device, torch, name, shape, dtype):
    outcome = run(device, name, shape, dtype, host="torch")
    assert (outcome.verdict, outcome.reason) == ("correct", None)


@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp32"])
def test_attention_that_ignores_the_mask_is_found(cpu, torch, monkeypatch, dtype):
    def unmasked(host, *qkv):
        host.tensors["attended"].copy_(torch.nn.functional.scaled_dot_product_attention(*qkv))

    monkeypatch.setattr(attention, "attend", unmasked)
    outcome = run(cpu, "strided_qkv/on_views", "attend-37x101", dtype, host="torch")
    assert "wrong-values" in kinds(outcome)
    assert outcome.bytes_correct < outcome.bytes_expected / 4


def test_torch_allocator_takes_from_the_caching_allocator_of_the_gpu(real_gpu, torch):
    torch.cuda.init()
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    outcome = run(real_gpu, "context_memory/torch_allocator", SHORT)
    assert (outcome.verdict, outcome.metric("allocations_warm")) == ("correct", 10)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] >= before + 20
    assert not outcome.nvml_disagrees


def test_without_torch_its_cases_are_skipped_with_what_to_install(cpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    outcome = run(cpu, "paged_state/torch", BEAMS, host="torch")
    assert outcome.verdict == "skipped"
    assert "PyTorch is not installed. `pip install" in outcome.reason
