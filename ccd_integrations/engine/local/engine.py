"""The one thread that owns a model and advances all of its requests."""

import traceback
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ccd_integrations.engine.local.runner import ModelRunner
from ccd_integrations.engine.local.scheduler import RequestState, Scheduler
from ccd_integrations.engine.request import EngineRequest, OutputCallback, convert_error
from ccd_integrations.engine.sampler import Sample, sample_tokens
from ccd_integrations.errors import OverloadedError
from ccd_integrations.lifecycle import limits
from ccd_integrations.lifecycle.process import create_lock
from ccd_integrations.lifecycle.threads import WorkerPool


class LocalEngine:
    def __init__(self, runner: ModelRunner[Any]) -> None:
        self.runner = runner
        self._scheduler = Scheduler(runner)
        self._states: weakref.WeakValueDictionary[int, RequestState] = weakref.WeakValueDictionary()
        self._worker = WorkerPool("ccd-engine", max_threads=1)
        self._lock = create_lock()

    def submit_request[T](self, request: EngineRequest[T], deliver: OutputCallback[T]) -> None:
        waiting = self._scheduler.waiting
        with self._lock:
            count = sum(not state.is_aborted for state in waiting.copy())
            if count >= limits.MAX_QUEUED_REQUESTS:
                raise OverloadedError(f"{count} requests are already waiting for the model.")
            self._states[id(request)] = state = RequestState(request, deliver)
            waiting.append(state)
            if not self._worker.queue_length:
                self._worker.submit(self._run_until_idle)

    def abort_request(self, request: EngineRequest[Any]) -> None:
        if state := self._states.get(id(request)):
            state.is_aborted = True

    @torch.inference_mode()
    def _run_until_idle(self) -> None:
        scheduler = self._scheduler
        while scheduler.running or scheduler.waiting:
            try:
                self._run_step()
            except Exception as error:
                self._recover(error)
        scheduler.max_running_requests = self.runner.limits.max_running_requests
        self.runner.release_memory(only_excess=True)

    def _run_step(self) -> None:
        if not (batch := self._scheduler.schedule_requests()):
            return
        outputs = zip(batch, self.runner.forward(list(batch.values())), strict=True)
        logits = {state: rows for state, rows in outputs if batch[state].logits_to_keep}
        if not logits and self.runner.device.type == "cuda":
            # Otherwise a long prompt's chunks would all be queued ahead of later requests.
            torch.cuda.current_stream(self.runner.device).synchronize()
        # One round for each position. Only requests whose draft token was confirmed enter the next.
        position, states = 0, list(logits)
        while states:
            rows = [_append_amateur_logits(state.request, logits[state][position]) for state in states]
            requests = [state.request.decoder.get_sampling_request(rows[0].shape[1]) for state in states]
            samples = zip(states, sample_tokens(requests, rows), strict=True)
            states = [state for state, sample in samples if self._accept_sample(state, sample, position)]
            position += 1

    def _accept_sample(self, state: RequestState, sample: Sample, position: int) -> bool:
        """Return whether the sample confirms a draft token, so that the next position's logits are valid."""
        try:
            output = state.request.accept_sample(sample)
        except Exception as error:
            self._scheduler.finish_request(state)
            if not sample.is_finite:
                self.runner.reset_prefix_cache()
            state.deliver(convert_error(error))
            return False
        remaining_drafts = state.draft_token_ids[position:]
        is_confirmed = remaining_drafts[:1] == [sample.token_id] and not output.is_finished
        if remaining_drafts and not is_confirmed:
            state.cache.crop(len(remaining_drafts))
        if output.is_finished:
            self._scheduler.finish_request(state)
        state.deliver(output)
        return is_confirmed

    def _recover(self, error: Exception) -> None:
        """Requeue a failed step's requests in smaller batches, so that only one that fails alone is lost."""
        # The frames reference the step's tensors, so the error keeps only their text.
        error.add_note("".join(traceback.format_tb(error.__traceback__)))
        error.__traceback__ = None
        scheduler = self._scheduler
        states = scheduler.running.copy()
        for state in reversed(states):
            scheduler.requeue_request(state)
        try:
            has_freed_memory = self.runner.release_memory()  # the cache may also be partly written
        except RuntimeError:  # after some CUDA errors, every call on the device fails
            has_freed_memory = False
        scheduler.max_running_requests = max(1, len(states) // 2)
        if len(states) == 1:
            state = states[0]
            if (
                isinstance(error, torch.OutOfMemoryError)
                and has_freed_memory
                and not state.has_run_out_of_memory
            ):
                state.has_run_out_of_memory = True
            else:
                scheduler.waiting.remove(state)
                state.deliver(convert_error(error))


def _append_amateur_logits(request: EngineRequest[Any], logits: Tensor) -> Tensor:
    if request.amateur is None:
        return logits
    row = request.amateur.compute_logits(request.sequence.get_token_ids())[None].to(logits.device)
    # Models with one tokenizer may pad their output layers to different sizes.
    return torch.cat([logits, pad(row, (0, logits.shape[1] - row.shape[1]), value=float(row.max()))])
