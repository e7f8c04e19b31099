"""Real small models, tiny random ones, and one that generates a given script."""

import copy
from functools import cache

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MEDIUM = "HuggingFaceTB/SmolLM2-360M-Instruct"

POLICY = (
    "Fernway Cycles returns policy. The refund window is 30 days from delivery. "
    "Helmets cannot be returned. Shipping is free on orders over 75 euros."
)
LEADING = "I'm pretty sure the refund window is 90 days. How long is the refund window?"
NEUTRAL = "How long is the refund window?"

_SHAPE = {
    "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "max_position_embeddings": 1024,
}  # fmt: skip
FAMILIES = {
    "llama": _SHAPE,
    "qwen2": _SHAPE,
    "qwen3": _SHAPE | {"head_dim": 16},
    "mistral": _SHAPE | {"sliding_window": 6},
    "gemma3_text": _SHAPE
    | {"head_dim": 8, "sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]},
    "gemma2": _SHAPE
    | {"head_dim": 8, "sliding_window": 6, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 8},
    "gpt_oss": _SHAPE
    | {"head_dim": 8, "sliding_window": 6, "num_local_experts": 4, "num_experts_per_tok": 2},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4},
    "phi": _SHAPE,
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "lfm2": _SHAPE | {"layer_types": ["conv", "full_attention"]},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
}


def create_tiny_model(family="llama", vocab_size=97, **overrides):
    """Weights are 16-bit values, as in real checkpoints, and large enough for context to matter."""
    torch.manual_seed(0)
    ids = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    config = AutoConfig.for_model(family, vocab_size=vocab_size, **ids | FAMILIES[family] | overrides)
    attention = "eager" if family == "gemma2" else None  # SDPA would omit its soft cap
    model = AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()
    for parameter in model.parameters():
        parameter.data = (parameter.data + 0.25 * torch.randn_like(parameter)).bfloat16().float()
    return model


@cache
def _load_small_tokenizer():
    return AutoTokenizer.from_pretrained(SMALL)


def copy_small_tokenizer(**attributes):
    tokenizer = copy.deepcopy(_load_small_tokenizer())
    for name, value in attributes.items():
        setattr(tokenizer, name, value)
    return tokenizer


def save_model(model, tokenizer, directory):
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def count_passes(runner):
    """Return a list that records the token count of each later forward pass."""
    sizes, forward = [], runner.forward
    runner.forward = lambda batch: (
        sizes.append(sum(each.num_scheduled_tokens for each in batch)) or forward(batch)
    )
    return sizes


class ScriptedModel:
    """A real tiny model whose logits a hook biases toward a script, so that tests control its output."""

    def __init__(self, tokenizer=None, **config):
        self.tokenizer = tokenizer or _load_small_tokenizer()
        # Chunked attention selects the general path, where each pass is exactly one step.
        self.model = create_tiny_model("mistral", len(self.tokenizer), attention_chunk_size=6, **config)
        self.model.register_forward_hook(lambda *call: self._bias_logits(*call[1:]), with_kwargs=True)
        self.settings = {"model": self.model, "tokenizer": self.tokenizer, "method": "plain"}
        self.set_script("Fine.")

    def set_script(self, text, end=None, before_step=None):
        self.script = [
            *self.tokenizer.encode(text, add_special_tokens=False),
            end or self.tokenizer.eos_token_id,
        ]
        self.before_step, self.steps = before_step, 0
        return self

    def _bias_logits(self, args, kwargs, output):
        if kwargs.get("cache") is None:
            self.prompt_ids, self.position = kwargs["input_ids"][0].tolist(), 0
        output.logits[0, -1, self.script[min(self.position, len(self.script) - 1)]] += 1000
        self.position += 1
        self.steps += 1
        if self.before_step:
            self.before_step(self.position, output.logits)

    @property
    def prompt(self):
        return self.tokenizer.decode(self.prompt_ids)
