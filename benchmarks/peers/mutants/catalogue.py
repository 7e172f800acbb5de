"""The kernels that get faults, each with the inputs that it is made for.

One that is held out has shaped no verdict of plugbench. Once it has, move it to the others.
The sizes that set a grid are small, so that Triton's interpreter can run them.
"""

from collections.abc import Mapping
from typing import NamedTuple

from plugbench.spec.shapes import Limits


class Kernel(NamedTuple):
    name: str
    """Also that of its call in `calls` or `copies`, and of its function in `references`."""
    source: str
    """A module of Python, or one of plugbench's headers."""
    functions: str
    """Those that get faults; in a header, structs or a kernel."""
    inputs: str
    """As for `--input`. `*` stands for the float types."""
    limits: str
    """As for `--size`."""

    @property
    def specs(self) -> tuple[str, ...]:
        return tuple(one.replace(":*:", f":{','.join(FLOATS)}:") for one in self.inputs.split())

    @property
    def sizes(self) -> Mapping[str, str]:
        return dict(one.split("=") for one in self.limits.split())

    @property
    def limits_by_name(self) -> Mapping[str, Limits]:
        return {name: Limits.parse(text) or Limits() for name, text in self.sizes.items()}

    @property
    def is_cuda(self) -> bool:
        return self.source.endswith(".cuh")

    @property
    def has_barriers(self) -> bool:
        """It then needs a GPU, and each of its mutants lacks one of them."""
        return self.name == "rank_by_key"

    @property
    def is_held_out(self) -> bool:
        return self in _HELD_OUT


FLOATS = ("fp32", "fp16")
"""The interpreter has no arithmetic in bf16."""

_LIGER, _CONCH, _FLA = "liger_kernel.ops", "conch.kernels", "fla.ops.utils"
_LAYERS = "fla.modules"
_ROWS = "B=1..5 H=1..8192"

_TUNED_ON = (
    Kernel(
        "softmax", f"{_LIGER}.softmax", "_softmax_single_block_forward_kernel", "x:*:BxH", _ROWS
    ),
    Kernel("logsumexp", f"{_FLA}.logsumexp", "logsumexp_fwd_kernel", "x:*:BxH", _ROWS),
    Kernel(
        "layer_norm",
        f"{_LIGER}.layer_norm",
        "_layer_norm_forward_kernel",
        "x:*:BxH w:*:H b:*:H",
        _ROWS,
    ),
    Kernel("rms_norm", f"{_LIGER}.rms_norm", "_rms_norm_forward_kernel", "x:*:BxH w:*:H", _ROWS),
    Kernel(
        "gemma_rms_norm",
        f"{_CONCH}.normalization.gemma_rms_norm",
        "_gemma_rms_norm_inplace_kernel",
        "x:*:BxH w:*:H",
        _ROWS,
    ),
    Kernel(
        "add_rms_norm",
        f"{_LIGER}.fused_add_rms_norm",
        "_fused_add_rms_norm_forward_kernel",
        "x:*:BxH residual:*:BxH w:*:H",
        _ROWS,
    ),
    Kernel(
        "poly_norm",
        f"{_LIGER}.poly_norm",
        "_poly_norm_forward_kernel",
        "x:*:BxH w:*:3 b:*:1",
        _ROWS,
    ),
    Kernel(
        "modulated_rms_norm",
        f"{_LIGER}.modulated_rms_norm",
        "_modulated_rms_norm_forward_kernel",
        "x:*:BxTxH w:*:H scale:*:BxH shift:*:BxH",
        "B=1..2 T=1..3 H=1..8192",
    ),
    Kernel(
        "group_norm",
        f"{_LIGER}.group_norm",
        "_group_norm_forward_kernel",
        # It takes the variance as a difference of two means, which cancels where the mean is large.
        "x:*:Bx2*CxL:-4..4 w:*:2*C b:*:2*C",
        "B=1..3 C=1..16 L=8..1024",
    ),
    Kernel(
        "plain_rms_norm",
        f"{_CONCH}.normalization.rms_norm",
        "_rms_norm_kernel",
        "x:*:BxH w:*:H",
        _ROWS,
    ),
    Kernel("geglu", f"{_LIGER}.geglu", "_geglu_tanh_forward_kernel", "a:*:BxH b:*:BxH", _ROWS),
    Kernel(
        "gelu_and_mul",
        f"{_CONCH}.activation.gelu_tanh_and_mul",
        "_gelu_tanh_and_mul_kernel",
        "x:*:Bx2*H",
        "B=1..5 H=1..4096",
    ),
    Kernel(
        "silu_and_mul",
        f"{_CONCH}.activation.silu_and_mul",
        "_silu_and_mul_kernel",
        "x:*:Bx2*H",
        "B=1..5 H=1..4096",
    ),
    Kernel("swiglu", f"{_LIGER}.swiglu", "_swiglu_forward_kernel silu", "a:*:BxH b:*:BxH", _ROWS),
    Kernel(
        "dynamic_tanh",
        f"{_LIGER}.dyt",
        "_dyt_fwd_kernel",
        "x:*:BxH alpha:*:1 gamma:*:H beta:*:H",
        "B=1..5 H=1..2500",
    ),
    Kernel(
        "total_variation",
        f"{_LIGER}.tvd",
        "_tv_distance_kernel",
        "p:*:BxV:0..1 q:*:BxV:0..1",
        "B=1..5 V=1..40000",
    ),
    Kernel(
        "kl_divergence",
        f"{_LIGER}.kl_div",
        "_kldiv_kernel_forward",
        "log_q:*:BxV:-20..0 p:*:BxV:0..1",
        "B=1..5 V=1..40000",
    ),
    Kernel(
        "cross_entropy",
        f"{_LIGER}.cross_entropy",
        "liger_cross_entropy_kernel",
        "x:*:BxV target:int64:B:0..V-1",
        "B=1..5 V=2..70000",
    ),
    Kernel("sparsemax", f"{_LIGER}.sparsemax", "_sparsemax_forward_kernel", "x:*:BxH", _ROWS),
    Kernel(
        "attention_residual",
        f"{_LIGER}.attn_res",
        "_attn_res_fwd_kernel",
        "blocks:*:NxTxH query:*:H w:*:H",
        "N=1..5 T=1..2 H=1..4096",
    ),
    Kernel(
        "rope",
        f"{_LIGER}.rope",
        "_triton_rope",
        "q:*:BxTxNx2*D k:*:BxTxGx2*D cos:*:BxTx2*D:-1..1 sin:*:BxTx2*D:-1..1",
        "B=1..2 T=1..3 N=1..12 G=1..6 D=1..96",
    ),
    Kernel(
        "cached_rope",
        f"{_CONCH}.embedding.rotary_embedding",
        "_rotary_embedding_kernel",
        "positions:int64:T:0..P-1 q:*:TxNx2*D k:*:TxGx2*D cache:*:Px2*D:-1..1",
        "T=1..3 N=1..5 G=1..3 P=1..300 D=1..96",
    ),
    Kernel(
        "embedding",
        f"{_LIGER}.experimental.embedding",
        "embedding_forward_kernel",
        "table:*:VxH ids:int64:T:0..V-1",
        "V=1..300 T=1..300 H=1..300",
    ),
    Kernel(
        "append_to_cache",
        f"{_CONCH}.vllm.reshape_and_cache",
        "_reshape_and_cache_kernel",
        "k:*:Tx2xD v:*:Tx2xD keys:*:Px4x2xD values:*:Px4x2xD slots:int64:T:0..4*P-1:distinct",
        "T=1..4 P=1..9 D=1..256",
    ),
    Kernel(
        "causal_mask",
        f"{_LIGER}.multi_token_attention",
        "_mask_fwd_kernel",
        "scores:fp32:BxLxL",
        "B=1..2 L=1..140",
    ),
    Kernel(
        "mean_pooling",
        f"{_FLA}.pooling",
        "mean_pooling_fwd_kernel",
        "x:*:BxTxNxD",
        "B=1..2 N=1..2 T=1..70 D=1..40",
    ),
    Kernel(
        "cumsum",
        f"{_FLA}.cumsum",
        "chunk_global_cumsum_scalar_kernel",
        "x:*:BxTxN",
        "B=1..2 N=1..2 T=1..100",
    ),
    Kernel(
        "cumsum_in_chunks",
        f"{_FLA}.cumsum",
        "chunk_local_cumsum_vector_kernel",
        "x:*:BxTxNxD",
        "B=1..2 N=1..2 T=1..70 D=1..24",
    ),
    Kernel(
        "product",
        f"{_FLA}.matmul",
        "matmul_kernel",
        "a:*:MxK b:*:KxN",
        "M=1..300 N=1..300 K=1..200",
    ),
    Kernel(
        "paged_attention",
        f"{_CONCH}.attention.paged_attention",
        "_paged_attention_compute_splits_kernel _paged_attention_reduce_splits_kernel",
        "q:*:Bx4xD keys:*:Px16x2xD values:*:Px16x2xD "
        "table:int32:BxL:0..P-1 lengths:int32:B:1..16*L",
        "B=1..2 L=1..3 P=1..8 D=16..80/8",
    ),
    Kernel(
        "l2_norm",
        f"{_LAYERS}.norm.l2norm",
        "l2norm_fwd_kernel l2norm_fwd_kernel_row",
        "x:*:BxH",
        "B=1..12 H=1..4096",
    ),
    Kernel(
        "add_layer_norm",
        f"{_LAYERS}.norm.layernorm",
        "layer_norm_fwd_kernel layer_norm_fwd_kernel_row",
        "x:*:BxH residual:*:BxH w:*:H b:*:H",
        "B=1..5 H=1..4096",
    ),
    Kernel(
        "gather_rows",
        "copy_rows.cuh",
        "RowsBody LongRowsBody",
        "table:*:VxH ids:int32:T:-1..V",
        "V=1..300 T=1..300 H=1..4096",
    ),
    Kernel(
        "scatter_rows",
        "copy_rows.cuh",
        "RowsBody LongRowsBody",
        "table:*:2*TxH rows:*:TxH ids:int32:2*T:-1..2*T:distinct",
        "T=1..300 H=1..4096",
    ),
    Kernel(
        "repeat_heads",
        "copy_strided.cuh",
        "Runs StridedBody",
        "x:*:BxTxNxD",
        "B=1..4 T=1..300 N=1..12 D=1..256",
    ),
)

_ACTIVATIONS, _CONVOLUTIONS = f"{_LAYERS}.activations.ops", f"{_LAYERS}.causal_conv1d.ops"
_SHORT_ROWS = "B=1..5 H=1..1100"

_HELD_OUT = (
    Kernel(
        "relu_squared", f"{_LIGER}.relu_squared", "_relu_squared_forward_kernel", "x:*:BxH", _ROWS
    ),
    Kernel(
        "jensen_shannon",
        f"{_LIGER}.jsd",
        "_jsd_kernel",
        "log_q:*:BxV:-8..0 log_p:*:BxV:-8..0",
        "B=1..5 V=1..40000",
    ),
    Kernel(
        "multimodal_rope",
        f"{_LIGER}.qwen2vl_mrope",
        "_triton_qwen2vl_mrope",
        "q:*:BxTxNx8*D k:*:BxTxGx8*D cos:*:3xBxTx8*D:-1..1 sin:*:3xBxTx8*D:-1..1",
        "B=1..2 T=1..3 N=1..12 G=1..6 D=1..24",
    ),
    Kernel(
        "log_sigmoid",
        _ACTIVATIONS,
        "logsigmoid_fwd_kernel _logsigmoid_value",
        "x:*:BxH",
        _SHORT_ROWS,
    ),
    Kernel("elu_plus_one", _ACTIVATIONS, "elu_p1_fwd_kernel", "x:*:BxH", _SHORT_ROWS),
    Kernel("sigmoid_gate", _ACTIVATIONS, "sigmoidglu_fwd_kernel", "a:*:BxH b:*:BxH", _SHORT_ROWS),
    Kernel(
        "gated_group_norm",
        f"{_LAYERS}.norm.layernorm_gated",
        "layer_norm_fwd_kernel_group",
        "x:*:Bx2*H gate:*:Bx2*H w:*:2*H b:*:2*H",
        "B=1..3 H=1..4096",
    ),
    Kernel(
        "interleaved_rope",
        f"{_LIGER}.llama4_rope",
        "_llama4_rope_kernel",
        "q:*:BxTxNx2*D k:*:BxTxGx2*D turns:fp32:TxDx2:-1..1",
        "B=1..2 T=1..3 N=1..3 G=1..2 D=1..140",
    ),
    Kernel(
        "token_shift",
        f"{_LAYERS}.token_shift.ops",
        "token_shift_fwd_kernel",
        "x:*:BxTxD",
        "B=1..2 T=1..6 D=1..300",
    ),
    Kernel(
        "causal_convolution",
        _CONVOLUTIONS,
        "causal_conv1d_fwd_kernel",
        "x:*:BxTxD w:*:DxW b:*:D",
        "B=1..2 T=1..70 D=1..24 W=1..4",
    ),
    Kernel(
        "convolution_step",
        _CONVOLUTIONS,
        "causal_conv1d_update_kernel",
        "x:*:BxD cache:*:BxDxW w:*:DxW b:*:D",
        "B=1..3 D=1..24 W=1..4",
    ),
    Kernel(
        "decaying_sum",
        "fla.ops.hgrn.fused_recurrent",
        "fused_recurrent_hgrn_fwd_kernel",
        "x:*:BxTxD g:*:BxTxD:-4..0",
        "B=1..2 T=1..8 D=1..40",
    ),
    Kernel(
        "delta_rule",
        "fla.ops.delta_rule.fused_recurrent",
        "fused_recurrent_delta_rule_fwd_kernel",
        "q:*:BxTxNxK k:*:BxTxNxK:-0.25..0.25 v:*:BxTxNxV beta:*:BxTxN:0..1",
        "B=1..2 T=1..4 N=1..2 K=1..24 V=1..10",
    ),
    Kernel(
        "gated_linear_attention",
        "fla.ops.common.fused_recurrent",
        "fused_recurrent_fwd_kernel",
        "q:*:BxTxNxK k:*:BxTxNxK v:*:BxTxNxV g:*:BxTxNxK:-4..0",
        "B=1..2 T=1..4 N=1..2 K=1..70 V=1..12",
    ),
    Kernel("rank_by_key", "rank_by_key.cuh", "rank_kernel", "keys:int32:T:-1..20", "T=1..200000"),
)

KERNELS = {kernel.name: kernel for kernel in (*_TUNED_ON, *_HELD_OUT)}
