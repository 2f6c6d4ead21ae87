"""Qwen3: Llama, with a norm on each head's query and key.

Its embedder and its reranker are the same network, read at the last token.
"""

from types import MappingProxyType

from tablm import nn, ops
from tablm.formats.transformers_config import TransformersConfig
from tablm.models import llama
from tablm.models.recipe import Recipe
from tablm.models.transformer import Settings
from tablm.ops import Tensor

_TASK = "Given a web search query, retrieve relevant passages that answer the query"
EMBEDDER = Recipe(pooling="last", prompts={"query": f"Instruct: {_TASK}\nQuery:"})
RERANKER_QUESTION = (
    "Judge whether the Document meets the requirements based on the Query and the Instruct "
    "provided."
)
RERANKER = Recipe(
    pooling="last",
    ranks=True,
    score=ops.sigmoid,
    template=(
        f"<|im_start|>system\n{RERANKER_QUESTION} "
        'Note that the answer can only be "yes" or "no".<|im_end|>\n'
        f"<|im_start|>user\n<Instruct>: {_TASK}\n"
        "<Query>: {query}\n<Document>: {document}<|im_end|>\n"
        "<|im_start|>assistant\n<think>\n\n</think>\n\n"
    ),
)


class Attention(llama.Attention):
    def __init__(self, config: llama.Config, layer: int) -> None:
        super().__init__(config, layer)
        self.attn_q_norm = nn.RMSNorm(config.head_size, config.eps)
        self.attn_k_norm = nn.RMSNorm(config.head_size, config.eps)

    def __call__(self, x: Tensor, batch: nn.Batch) -> Tensor:
        size, rotation = self.config.head_size, self.config.rotation
        q = ops.rope(self.attn_q_norm(self.attn_q(x).heads(size)), batch.positions, rotation)
        k = ops.rope(self.attn_k_norm(self.attn_k(x).heads(size)), batch.positions, rotation)
        batch.store(self.layer, k, self.attn_v(x).heads(size))
        return self.attn_output(batch.attend(self.layer, q, self.scale))


class Qwen3(llama.Llama):
    model_type, may_pool = "qwen3", True
    gguf_interleaves = False
    sampling = MappingProxyType({"temperature": 0.6, "top_k": 20, "top_p": 0.95})

    def __init__(self, config: llama.Config) -> None:
        super().__init__(config)
        for layer, block in enumerate(self.blk):
            block.attention = Attention(config, layer)

    @classmethod
    def restate(cls, config: TransformersConfig) -> Settings:
        return llama.restate(config, head_size=128)
