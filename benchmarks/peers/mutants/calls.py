"""Calls each Triton kernel through its package's own launcher."""

import torch
from conch.ops.activation import gelu_tanh_and_mul as conch_gelu
from conch.ops.activation import silu_and_mul as conch_silu
from conch.ops.attention import paged_attention as conch_attention
from conch.ops.embedding import rotary_embedding
from conch.ops.normalization import gemma_rms_norm as conch_gemma
from conch.ops.normalization import rms_norm as conch_rms
from conch.ops.vllm import reshape_and_cache
from fla.modules.activations import ops as activations
from fla.modules.causal_conv1d.ops import causal_conv1d_fwd, causal_conv1d_update
from fla.modules.norm.l2norm import l2norm_fwd
from fla.modules.norm.layernorm import layer_norm_fwd
from fla.modules.norm.layernorm_gated import layer_norm_fwd as gated_norm_fwd
from fla.modules.token_shift.ops import token_shift as fla_token_shift
from fla.ops.common.fused_recurrent import fused_recurrent_fwd
from fla.ops.delta_rule.fused_recurrent import fused_recurrent_delta_rule_fwd
from fla.ops.hgrn.fused_recurrent import fused_recurrent_hgrn_fwd
from fla.ops.utils.cumsum import chunk_global_cumsum_scalar, chunk_local_cumsum_vector
from fla.ops.utils.logsumexp import logsumexp_fwd
from fla.ops.utils.matmul import matmul
from fla.ops.utils.pooling import mean_pooling_fwd
from liger_kernel.ops import jsd
from liger_kernel.ops.attn_res import attn_res_forward
from liger_kernel.ops.cross_entropy import cross_entropy_forward
from liger_kernel.ops.dyt import liger_dyt_fwd
from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction
from liger_kernel.ops.fused_add_rms_norm import fused_add_rms_norm_forward
from liger_kernel.ops.geglu import geglu_forward
from liger_kernel.ops.group_norm import group_norm_forward
from liger_kernel.ops.kl_div import kldiv_forward_triton
from liger_kernel.ops.layer_norm import layer_norm_forward
from liger_kernel.ops.llama4_rope import llama4_rope_forward
from liger_kernel.ops.modulated_rms_norm import modulated_rms_norm_forward
from liger_kernel.ops.multi_token_attention import _mask_inf_forward
from liger_kernel.ops.poly_norm import poly_norm_forward
from liger_kernel.ops.qwen2vl_mrope import qwen2vl_mrope_forward
from liger_kernel.ops.relu_squared import relu_squared_forward
from liger_kernel.ops.rms_norm import rms_norm_forward
from liger_kernel.ops.rope import rope_forward
from liger_kernel.ops.softmax import _softmax_forward
from liger_kernel.ops.sparsemax import _sparsemax_forward
from liger_kernel.ops.swiglu import swiglu_forward
from liger_kernel.ops.tvd import tv_distance_forward_triton
from torch import Tensor

from mutants.references import CHUNK, EPSILON, GROUPS, LEAST_PROBABILITY


def softmax(x: Tensor) -> Tensor:
    return _softmax_forward(x)[0]


def logsumexp(x: Tensor) -> Tensor:
    return logsumexp_fwd(x)


def layer_norm(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return layer_norm_forward(x, w, b, EPSILON)[0]


def rms_norm(x: Tensor, w: Tensor) -> Tensor:
    return rms_norm_forward(x, w, EPSILON, 0.0, "llama", None)[0]


def gemma_rms_norm(x: Tensor, w: Tensor) -> None:
    conch_gemma.gemma_rms_norm(x, w, EPSILON, None)


def add_rms_norm(x: Tensor, residual: Tensor, w: Tensor) -> Tensor:
    return fused_add_rms_norm_forward(x, residual, w, EPSILON, 0.0, "llama")[:2]


def poly_norm(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return poly_norm_forward(x, w, b, EPSILON)[0]


def modulated_rms_norm(x: Tensor, w: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return modulated_rms_norm_forward(x, w, scale, shift, EPSILON, 0.0, "llama")[0]


def group_norm(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return group_norm_forward(x, len(w), GROUPS, w, b, EPSILON)[0]


def plain_rms_norm(x: Tensor, w: Tensor) -> Tensor:
    return conch_rms.rms_norm(x, w, EPSILON)


def geglu(a: Tensor, b: Tensor) -> Tensor:
    return geglu_forward(a, b)[2]


def gelu_and_mul(x: Tensor) -> Tensor:
    return conch_gelu.gelu_tanh_and_mul(x)


def silu_and_mul(x: Tensor) -> Tensor:
    return conch_silu.silu_and_mul(x)


def swiglu(a: Tensor, b: Tensor) -> Tensor:
    return swiglu_forward(a, b, 1.0)[2]


def dynamic_tanh(x: Tensor, alpha: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return liger_dyt_fwd(x, alpha, gamma, beta)


def total_variation(p: Tensor, q: Tensor) -> Tensor:
    return tv_distance_forward_triton(p, q, None, "batchmean", -100, False)


def kl_divergence(log_q: Tensor, p: Tensor) -> Tensor:
    return kldiv_forward_triton(log_q, p, False, "batchmean", LEAST_PROBABILITY)


def cross_entropy(x: Tensor, target: Tensor) -> Tensor:
    return cross_entropy_forward(x, target, None, -100, 0.0, 0.1, "none", None, False)[0]


def sparsemax(x: Tensor) -> Tensor:
    return _sparsemax_forward(x, -1)[0]


def attention_residual(blocks: Tensor, query: Tensor, w: Tensor) -> Tensor:
    return attn_res_forward(blocks, query, w, EPSILON)[0]


def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> None:
    rope_forward(q.transpose(1, 2), k.transpose(1, 2), cos, sin)


def cached_rope(positions: Tensor, q: Tensor, k: Tensor, cache: Tensor) -> None:
    rotary_embedding.rotary_embedding(positions, q.flatten(1), k.flatten(1), q.shape[-1], cache)


def embedding(table: Tensor, ids: Tensor) -> Tensor:
    return LigerEmbeddingFunction.apply(table, ids)


def append_to_cache(k: Tensor, v: Tensor, keys: Tensor, values: Tensor, slots: Tensor) -> None:
    reshape_and_cache.reshape_and_cache(k, v, keys, values, slots)


def causal_mask(scores: Tensor) -> Tensor:
    return _mask_inf_forward(scores)


def mean_pooling(x: Tensor) -> Tensor:
    return mean_pooling_fwd(x, CHUNK)


def cumsum(x: Tensor) -> Tensor:
    return chunk_global_cumsum_scalar(x, scale=0.5, output_dtype=torch.float32)


def cumsum_in_chunks(x: Tensor) -> Tensor:
    return chunk_local_cumsum_vector(x, CHUNK, reverse=True, output_dtype=torch.float32)


def product(a: Tensor, b: Tensor) -> Tensor:
    return matmul(a, b)


def paged_attention(
    q: Tensor, keys: Tensor, values: Tensor, table: Tensor, lengths: Tensor
) -> Tensor:
    return conch_attention.paged_attention(q, keys, values, table, lengths)


def relu_squared(x: Tensor) -> Tensor:
    return relu_squared_forward(x)


def jensen_shannon(log_q: Tensor, log_p: Tensor) -> tuple[Tensor, Tensor]:
    """Its launcher chooses among backends by the GPU."""
    (rows, width), block = log_q.shape, 1 << min(log_q.shape[1] - 1, 32767).bit_length()
    loss, slope = torch.empty_like(log_q, dtype=torch.float32), torch.empty_like(log_q)
    each = (log_q, width, log_p, width, loss, width, slope, width, loss)
    jsd._jsd_kernel[(rows,)](*each, 0.25, rows, -100, width, BLOCK_SIZE=block, HAS_LABEL=False)
    return loss, slope


def multimodal_rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> None:
    eighth = q.shape[-1] // 8
    qwen2vl_mrope_forward(q.transpose(1, 2), k.transpose(1, 2), cos, sin, [eighth, 2 * eighth])


def l2_norm(x: Tensor) -> Tensor:
    return l2norm_fwd(x, EPSILON)[0]


def log_sigmoid(x: Tensor) -> Tensor:
    return activations.logsigmoid_fwd(x, 2.0)


def elu_plus_one(x: Tensor) -> Tensor:
    return activations.elu_p1_fwd(x)


def sigmoid_gate(a: Tensor, b: Tensor) -> Tensor:
    return activations.sigmoidglu_fwd(a, b)


def gated_group_norm(x: Tensor, gate: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return gated_norm_fwd(x, w, b, EPSILON, gate, group_size=len(w) // GROUPS)[0]


def add_layer_norm(x: Tensor, residual: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return layer_norm_fwd(x, w, b, EPSILON, residual)[::3]


def interleaved_rope(q: Tensor, k: Tensor, turns: Tensor) -> None:
    llama4_rope_forward(q, k, torch.view_as_complex(turns))


def token_shift(x: Tensor) -> Tensor:
    return fla_token_shift(x)


def causal_convolution(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return causal_conv1d_fwd(x, w, b, None, activation="silu")[0]


def convolution_step(x: Tensor, cache: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return causal_conv1d_update(x, cache, None, w, b, "silu")[0]


def decaying_sum(x: Tensor, g: Tensor) -> Tensor:
    return fused_recurrent_hgrn_fwd(x, g)[0]


def delta_rule(q: Tensor, k: Tensor, v: Tensor, beta: Tensor) -> Tensor:
    return fused_recurrent_delta_rule_fwd(q, k, v, beta, 0.5, None)[0]


def gated_linear_attention(q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Tensor:
    return fused_recurrent_fwd(q, k, v, gk=g, scale=0.5)[0].to(q.dtype)
