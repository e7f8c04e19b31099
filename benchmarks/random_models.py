"""Random weights in real models' shapes, with a tokenizer that has one word for each token."""

import random
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, Gemma3TextConfig, LlamaConfig, PreTrainedTokenizerFast

_SPECIAL_TOKENS = ["<end>", "<system>", "<user>", "<assistant>"]
_TEMPLATE = "{% for m in messages %}<{{ m.role }}> {{ m.content }} <end> {% endfor %}<assistant>"
_COMMON = {"max_position_embeddings": 131_072, "eos_token_id": 0, "pad_token_id": 0}
SHAPES = {
    "llama-3-8b": LlamaConfig(
        vocab_size=128_256, hidden_size=4096, intermediate_size=14_336, num_hidden_layers=32,
        num_attention_heads=32, num_key_value_heads=8, **_COMMON,
    ),
    "gemma-3-4b": Gemma3TextConfig(
        vocab_size=262_208, hidden_size=2560, intermediate_size=10_240, num_hidden_layers=34,
        num_attention_heads=8, num_key_value_heads=4, head_dim=256, sliding_window=1024, **_COMMON,
    ),
    "tiny": LlamaConfig(
        vocab_size=50_000, hidden_size=64, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2,
        **_COMMON,
    ),
}  # fmt: skip

_random = random.Random(0)


def save_random_model(shape: str, directory: Path, device: str) -> None:
    config = SHAPES[shape]
    words = _SPECIAL_TOKENS + [f"w{index}" for index in range(config.vocab_size - len(_SPECIAL_TOKENS))]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(_SPECIAL_TOKENS)
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<end>", chat_template=_TEMPLATE
    ).save_pretrained(directory)
    with torch.device(device):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(directory)


def generate_words(count: int) -> str:
    """Each call gives new words, so that no prompt is in the prefix cache."""
    return " ".join(f"w{_random.randrange(40_000)}" for _ in range(count))
