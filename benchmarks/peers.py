"""The other ways to do the same work, each at its fastest dtype for the prompt at hand."""

import torch
from table import measure_seconds
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline


class Peers:
    def __init__(self, name: str, device: str) -> None:
        self.tokenizer, self._name, self._device = AutoTokenizer.from_pretrained(name), name, device
        dtypes = [torch.float32, torch.bfloat16] if device == "cpu" else [torch.bfloat16]
        self._models = [
            AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device) for dtype in dtypes
        ]
        self._costs = [self._measure_costs(model) for model in self._models]

    @torch.inference_mode()
    def _measure_costs(self, model) -> tuple[float, float]:
        """Seconds for each prompt token and each step."""
        tokens = torch.arange(100, 164, device=self._device)[None]
        step = min(measure_seconds(lambda: model(tokens[:, :1])) for _ in range(4))
        return measure_seconds(lambda: model(tokens, logits_to_keep=1)) / 64, step

    def select_fastest(self, messages: list[dict], new_tokens: int):
        length = self.encode(messages).shape[1]
        estimates = [prefill * length + step * new_tokens for prefill, step in self._costs]
        return self._models[estimates.index(min(estimates))]

    def encode(self, messages: list[dict]) -> torch.Tensor:
        encoded = self.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        return encoded["input_ids"].to(self._device)

    def measure_guidance(self, neutral: list[dict], induced: list[dict], new_tokens: int) -> float:
        model = self.select_fastest(neutral, new_tokens)
        options = {"min_new_tokens": new_tokens, "max_new_tokens": new_tokens, "do_sample": False}
        return measure_seconds(
            lambda: model.generate(
                self.encode(neutral), guidance_scale=2, negative_prompt_ids=self.encode(induced), **options
            )
        )

    def wrap_langchain(self, model, new_tokens: int):
        from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline

        generator = pipeline(
            "text-generation", model, tokenizer=self.tokenizer, device=self._device,
            max_new_tokens=new_tokens, do_sample=False, return_full_text=False,
        )  # fmt: skip
        llm = HuggingFacePipeline(pipeline=generator, model_id=self._name)
        return ChatHuggingFace(llm=llm, tokenizer=self.tokenizer, model_id=self._name)

    def wrap_llama_index(self, model, new_tokens: int):
        from llama_index.llms.huggingface import HuggingFaceLLM

        return HuggingFaceLLM(
            model=model, tokenizer=self.tokenizer, model_name=self._name, tokenizer_name=self._name,
            max_new_tokens=new_tokens, generate_kwargs={"do_sample": False}, is_chat_model=True,
        )  # fmt: skip
