"""A fake vLLM server on loopback, with a real model and fault injection.

Its fields, limits and replies follow vLLM 0.36's `entrypoints/openai/completion` and `sampling_params.py`.
Unlike vLLM it rejects unknown fields, so that a misspelled one is noticed.
"""

import json
import threading
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from select import select
from typing import Literal

import torch
from pydantic import BaseModel, Field, NonNegativeInt
from transformers import AutoModelForCausalLM, AutoTokenizer, TopKLogitsWarper, TopPLogitsWarper


class Completion(BaseModel, extra="forbid"):
    model: str
    prompt: list[NonNegativeInt]
    max_tokens: int = Field(ge=1)
    temperature: float = Field(ge=0, le=2)
    top_k: int = Field(ge=-1)
    top_p: float = Field(gt=0, le=1)
    seed: int = Field(lt=2**63)
    min_p: Literal[0]
    repetition_penalty: Literal[1]
    presence_penalty: Literal[0]
    frequency_penalty: Literal[0]
    return_token_ids: Literal[True]
    return_tokens_as_token_ids: Literal[True]
    stream: bool = False
    logprobs: NonNegativeInt | None = None
    logprob_token_ids: list[int] | None = Field(None, max_length=128)  # the limit before 0.36
    allowed_token_ids: list[int] | None = Field(None, max_length=1024)
    logit_bias: dict[int, float] | None = Field(None, max_length=1024)


@cache
def _load_checkpoint(directory: str):
    return AutoModelForCausalLM.from_pretrained(directory), AutoTokenizer.from_pretrained(directory)


class FakeVLLMServer:
    def __init__(self, directory: str):
        self.model, self.tokenizer = _load_checkpoint(directory)
        self.card = {"id": directory, "owned_by": "vllm", "root": directory, "max_model_len": 1024}
        self.lora_cards, self.requested_models = [], set()
        self.max_logprobs, self.logprobs_mode, self.ignored_fields = 20, "raw_logprobs", ()
        self.faults = []
        """For the next requests: an HTTP status, "disconnect", "stall" or "comments"."""
        self.transform_stream = lambda events: events
        self.authorizations, self.stalled_connections = [], set()
        self.stopped = threading.Event()

    def handle_request(self, path, body):
        """Return a response body, or a stream's events."""
        if path == "/v1/models":
            return {"data": [self.card, *self.lora_cards]}
        self.requested_models.add(body["model"])
        if path == "/detokenize":
            return {"prompt": self.tokenizer.decode(body["tokens"])}
        request = Completion(**{name: body[name] for name in body.keys() - self.ignored_fields})
        if len(request.prompt) + request.max_tokens > self.card["max_model_len"]:
            raise ValueError("The request exceeds max_model_len.")
        if not request.logprob_token_ids and (request.logprobs or 0) > self.max_logprobs:
            raise ValueError(f"{request.logprobs} is greater than max allowed: {self.max_logprobs}")
        events = self._generate(request)
        return self.transform_stream(events) if request.stream else next(events)

    def _generate(self, request):
        tokens, generator = list(request.prompt), torch.Generator().manual_seed(request.seed)
        for remaining in reversed(range(request.max_tokens)):
            with torch.no_grad():
                logits = self.model(torch.tensor([tokens]), logits_to_keep=1).logits[0, -1]
            processed = _process_logits(logits, request)
            sampled = processed.softmax(-1).multinomial(1, generator=generator)
            tokens.append(token := int(sampled if request.temperature else processed.argmax()))
            reported = logits if self.logprobs_mode.startswith("raw") else processed
            reported = reported.log_softmax(-1) if self.logprobs_mode.endswith("logprobs") else reported
            ids = [
                token,
                *(request.logprob_token_ids or reported.topk(request.logprobs or 0).indices.tolist()),
            ]
            row = dict(
                zip(map("token_id:{}".format, ids), reported[ids].clamp(min=-9999).tolist(), strict=True)
            )
            reason = "stop" if token == self.tokenizer.eos_token_id else None if remaining else "length"
            logprobs = None if request.logprobs is None else {"top_logprobs": [row]}
            yield {"choices": [{"token_ids": [token], "logprobs": logprobs, "finish_reason": reason}]}
            if reason:
                return


def _process_logits(logits, request):
    logits = logits.clone()
    if allowed := request.allowed_token_ids:
        logits[~torch.isin(torch.arange(len(logits)), torch.tensor(allowed))] = -torch.inf
    if bias := request.logit_bias:
        logits[list(bias)] += torch.tensor(list(bias.values()))
    logits = logits[None] / (request.temperature or 1)
    logits = TopKLogitsWarper(request.top_k)(None, logits) if request.top_k > 0 else logits
    return (TopPLogitsWarper(request.top_p)(None, logits) if request.top_p < 1 else logits)[0]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        fake_server, authorization = self.server.fake_server, self.headers["Authorization"]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        fake_server.authorizations.append(authorization)
        fault = fake_server.faults.pop(0) if fake_server.faults else None
        with suppress(ConnectionError):
            if fault in ("stall", "comments"):
                self._wait_for_disconnect(sends_comments=fault == "comments")
            elif isinstance(fault, int):  # quotes the header, as some proxies do
                self._send_response(fault, {"error": {"message": f"Refused {authorization}"}})
            elif fault is None:
                try:
                    self._send_response(200, fake_server.handle_request(self.path, body))
                except ValueError as error:
                    self._send_response(400, {"error": {"message": str(error)}})

    do_GET = do_POST

    def _wait_for_disconnect(self, sends_comments):
        fake_server = self.server.fake_server
        fake_server.stalled_connections.add(self)
        try:
            if sends_comments:
                self.send_response(200)
                self.end_headers()
            while not (fake_server.stopped.is_set() or select([self.connection], [], [], 0.02)[0]):
                if sends_comments:
                    self.wfile.write(b": keep-alive\n\n")
        finally:
            fake_server.stalled_connections.discard(self)

    def _send_response(self, status, reply):
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        if isinstance(reply, dict):
            self.wfile.write(json.dumps(reply).encode())
            return
        for event in reply:
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serve(directory: str):
    with _Server(("127.0.0.1", 0), _Handler) as server:
        fake_server = server.fake_server = FakeVLLMServer(directory)
        fake_server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield fake_server
        finally:
            fake_server.stopped.set()
            server.shutdown()
