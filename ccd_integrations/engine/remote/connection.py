"""HTTP to one server: pooled connections, bounded retries, and errors that never contain the key."""

import asyncio
import re
from collections.abc import AsyncGenerator, Generator, Mapping
from contextlib import aclosing, contextmanager
from typing import Any

import httpx
from pydantic import BaseModel, SecretStr, ValidationError

from ccd_integrations.errors import InputError, ServerError, format_error

_CONNECT_TIMEOUT_SECONDS = 10.0
_READ_TIMEOUT_SECONDS = 600.0  # a long prompt may wait in a busy server's queue
_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.25, 4.0
_MIN_REAL_KEY_LENGTH = 8  # a placeholder such as "x" also occurs inside ordinary words
_API_KEY_HINT = " Check api_key. Pickling leaves it out, so another process needs CCD_API_KEY to be set."
_RETRYABLE_STATUSES = (408, 429, 502, 503, 504)
_RETRYABLE_ERRORS = (httpx.NetworkError, httpx.ConnectTimeout, httpx.RemoteProtocolError)

type Body = Mapping[str, Any]


class Connection:
    """A call's `timeout` is enforced by cancelling its task."""

    def __init__(self, base_url: str, api_key: SecretStr | None, max_retries: int) -> None:
        self._address = base_url.rstrip("/").removesuffix("/v1")
        self._api_key, self._max_retries = api_key or SecretStr(""), max_retries
        key = self._api_key.get_secret_value()
        if not (key.isascii() and key.isprintable() and key == key.strip()):
            raise InputError("api_key must be printable ASCII, with no space or line break around it.")
        self._ssl_context = httpx.create_ssl_context()
        self._client: httpx.AsyncClient | None = None

    async def close(self) -> None:
        """The next request opens new connections."""
        if client := self._client:
            self._client = None
            await client.aclose()

    async def request[T: BaseModel](self, path: str, body: Body | None, response_type: type[T]) -> T:
        """Send a POST, or a GET if `body` is `None`."""
        with self._translate_errors("did not answer"):
            return self._parse((await self._send(path, body, stream=False)).text, response_type)

    async def stream_events[T: BaseModel](
        self, path: str, body: Body, event_type: type[T]
    ) -> AsyncGenerator[T]:
        """Yield server-sent events. Closing the generator closes the connection, which stops the server."""
        with self._translate_errors("did not answer"):
            response = await self._send(path, body, stream=True)
        async with aclosing(response):
            with self._translate_errors("stopped mid-answer"):
                partial_line = b""
                async for chunk in response.aiter_bytes():  # `aiter_lines` would also split at U+2028
                    *lines, partial_line = (partial_line + chunk).split(b"\n")
                    for line in lines:
                        if line.startswith(b"data: ") and not line.startswith(b"data: [DONE]"):
                            yield self._parse(
                                line.removeprefix(b"data: ").decode(errors="replace"), event_type
                            )

    def create_error(self, problem: str, error_type: type[ServerError] = ServerError) -> ServerError:
        return error_type(f"The server at {self._address} {self._redact_key(problem)}")

    def _get_client(self) -> httpx.AsyncClient:
        key = self._api_key.get_secret_value()
        self._client = self._client or httpx.AsyncClient(
            headers={"Authorization": f"Bearer {key}"} if key else None,
            # A request holds one connection while it waits for another, so a limit could deadlock.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=64),
            timeout=httpx.Timeout(_READ_TIMEOUT_SECONDS, connect=_CONNECT_TIMEOUT_SECONDS),
            verify=self._ssl_context,
            follow_redirects=False,
        )
        return self._client

    async def _send(self, path: str, body: Body | None, stream: bool) -> httpx.Response:
        """All requests are idempotent, so any of them can be retried."""
        client = self._get_client()
        for attempt in range(self._max_retries + 1):
            if attempt:
                await asyncio.sleep(min(_INITIAL_BACKOFF_SECONDS * 2 ** (attempt - 1), _MAX_BACKOFF_SECONDS))
            request = client.build_request("GET" if body is None else "POST", self._address + path, json=body)
            try:
                response = await client.send(request, stream=stream)
            except _RETRYABLE_ERRORS as error:
                problem = f"cannot be reached: {format_error(error)}"
                continue
            if response.is_success:
                return response
            async with aclosing(response):
                await response.aread()
            hint = _API_KEY_HINT if response.status_code in (401, 403) else ""
            problem = (
                f"answered {path} with HTTP {response.status_code}: {self._truncate(response.text)}{hint}"
            )
            if response.status_code not in _RETRYABLE_STATUSES:
                break
        raise self.create_error(problem + (f" ({attempt + 1} attempts)" if attempt else ""))

    def _parse[T: BaseModel](self, text: str, model_type: type[T]) -> T:
        try:
            return model_type.model_validate_json(text)
        except ValidationError:
            raise self.create_error(f"sent an error or an unexpected reply: {self._truncate(text)}") from None

    @contextmanager
    def _translate_errors(self, problem: str) -> Generator[None]:
        try:
            yield
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            # The cause references the request, and so the key.
            raise self.create_error(f"{problem}: {format_error(error)}") from None

    def _truncate(self, text: str) -> str:
        return " ".join(self._redact_key(text)[:400].split())

    def _redact_key(self, text: str) -> str:
        """A proxy may quote the request's headers."""
        key = self._api_key.get_secret_value()
        if len(key) >= _MIN_REAL_KEY_LENGTH:
            return text.replace(key, "***")
        return re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", "***", text) if key else text
