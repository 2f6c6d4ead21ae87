"""Which value inside one of our layers is which of transformers'."""

from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from tablm import nn
from tablm.nn.network import blocks_of

# In the order of computing: a label, transformers' name, and ours. The first of ours that exists
# counts, as Llama's "post-attention" norm is the one before its MLP.
STEPS = (
    ("attention norm", "input_layernorm_output", "attn_norm"),
    ("q", "self_attn.q_proj_output", "attn_q"),
    ("q norm", "self_attn.q_norm_output", "attn_q_norm"),
    ("k", "self_attn.k_proj_output", "attn_k"),
    ("k norm", "self_attn.k_norm_output", "attn_k_norm"),
    ("v", "self_attn.v_proj_output", "attn_v"),
    ("attention", "self_attn_o_proj_input", "attn_output.input"),
    ("attention output", "self_attn.o_proj_output", "attn_output"),
    ("DeltaNet output", "linear_attn.out_proj_output", "ssm_out"),
    ("post-attention norm", "post_attention_layernorm_output", "post_attention_norm", "ffn_norm"),
    ("MLP norm", "pre_feedforward_layernorm_output", "ffn_norm"),
    ("MLP gate", "mlp.gate_proj_output", "ffn_gate"),
    ("MLP up", "mlp.up_proj_output", "ffn_up"),
    ("MLP hidden", "mlp_down_proj_input", "ffn_down.input"),
    ("MLP output", "mlp.down_proj_output", "ffn_down"),
    ("post-MLP norm", "post_feedforward_layernorm_output", "post_ffw_norm"),
    ("per-layer gate", "per_layer_input_gate_output", "inp_gate"),
    ("per-layer projection", "per_layer_projection_output", "proj"),
    ("per-layer norm", "post_per_layer_input_norm_output", "post_norm"),
)

Arrays = Mapping[str, NDArray[Any]]


def pairs(
    network: nn.Network, layer: int, ours: Arrays, theirs: Arrays
) -> Iterator[tuple[str, str, NDArray[Any]]]:
    """The label, transformers' name and our values, for each step that both have."""
    if "block_input" in theirs:
        yield "input", "block_input", ours[f"layer.{layer - 1}" if layer else "embed"]
    for label, key, *names in STEPS:
        found = [name for name in names if f"layer.{layer}.{name}" in ours]
        if found and key in theirs:
            values = ours[f"layer.{layer}.{found[0]}"]
            yield label, key, _unshuffled(network, layer, values) if label in ("q", "k") else values
    if "block_output" in theirs:
        yield "output", "block_output", ours[f"layer.{layer}"]


def _unshuffled(network: nn.Network, layer: int, values: NDArray[Any]) -> NDArray[Any]:
    """A Llama GGUF has the rows of q and k reordered, so that RoPE's pairs are neighbours."""
    config = getattr(getattr(blocks_of(network)[layer], "attention", None), "config", None)
    if config and hasattr(config, "rotation") and config.rotation.interleaved:
        return values.reshape(-1, config.head_size // 2, 2).swapaxes(1, 2)
    return values
