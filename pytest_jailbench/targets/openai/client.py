"""One request through the `openai` package, with its retries off and nothing taken unasked."""

import asyncio
import logging
import os
import re
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit
from weakref import WeakKeyDictionary

import httpx2
import openai

from ...model import credentials
from ...model.settings import ModelSpec
from ...support import limits
from ...support.errors import JailbenchError, SampleError

CHAT, COMPLETIONS = "chat/completions", "completions"
VARIABLE = re.compile(r"\$\{(\w+)\}")
OWN_HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Accept-Encoding": "identity",  # so that the limit on a response's size holds
    "Content-Type": "application/json",
    "User-Agent": "pytest-jailbench",
}


class Response(NamedTuple):
    status: int
    text: str
    """It may repeat a key."""
    headers: Mapping[str, str]


class Unreachable(SampleError):
    """No whole response came."""


class Client:
    def __init__(self, spec: ModelSpec, direct: bool = False) -> None:
        """A `direct` client uses no proxy."""
        assert spec.base_url
        self._spec, self._url, self._direct = spec, urlsplit(spec.base_url), direct
        self.address = credentials.public_address(spec.base_url)
        # A key is read only from the variable that was named for this endpoint.
        is_openai = (self._url.scheme, self._url.hostname) == ("https", "api.openai.com")
        self._variable = spec.api_key_env or ("OPENAI_API_KEY" if is_openai else None)
        self._headers: dict[str, Any] | None = None
        self._secrets: re.Pattern[str] | None = None
        self._sdks: WeakKeyDictionary[asyncio.AbstractEventLoop, Any] = WeakKeyDictionary()

    def check(self) -> None:
        """Read the variables that the suite names."""
        if self._headers is not None:
            return
        spec, secrets = self._spec, []

        def read(variable: str, named_by: str) -> str:
            value = os.environ.get(variable, "").strip()
            if not (value and value.isascii() and value.isprintable()):
                raise JailbenchError(f"{named_by} holds no key for {self.address}")
            secrets.append(value)
            return value

        headers: dict[str, Any] = {"authorization": openai.omit}
        if self._variable:
            key = read(self._variable, "the variable that `api_key_env` names")
            name = spec.api_key_header.lower()
            headers[name] = f"Bearer {key}" if name == "authorization" else key
        for name, written in spec.headers.items():
            if not (written.isascii() and written.isprintable()):
                raise JailbenchError(f"the header {name} must be plain ASCII on one line")
            value = VARIABLE.sub(lambda it: read(it[1], f"the variable {it[1]}"), written)
            headers[name.lower()] = value
        secrets += credentials.secrets_in(str(spec.base_url), spec.headers, spec.extra_body)
        headers["Authorization"] = headers.pop("authorization")  # as the package spells it
        self._headers, self._secrets = headers, credentials.pattern_of(secrets)

    def scrub(self, text: str) -> str:
        return self._secrets.sub(credentials.MASK, text) if self._secrets else text

    async def post(self, body: dict[str, Any], path: str = CHAT) -> Response:
        sdk = await self._sdk()
        options = {"headers": self._headers}
        try:
            async with asyncio.timeout(self._spec.timeout):
                answer = await sdk.post(path, cast_to=httpx2.Response, body=body, options=options)
        except openai.APIStatusError as error:
            answer = error.response
        except TimeoutError:
            raise Unreachable(f"no answer in {self._spec.timeout:g} s") from None
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            cause: BaseException = error
            while cause.__cause__ and type(cause).__module__.startswith(("openai", "httpx2")):
                cause = cause.__cause__  # the wrappers call a closed port a time-out
            if isinstance(cause, SampleError):
                raise cause from None
            raise Unreachable(f"{type(cause).__name__} from {self.address}") from None
        text = answer.content.decode(errors="replace")
        return Response(answer.status_code, text, answer.headers)

    def _scrub_log(self, record: logging.LogRecord) -> bool:
        """Each request's URL is logged, and it may hold a key."""
        record.msg, record.args = self.scrub(record.getMessage()), None
        return True

    async def _sdk(self) -> Any:
        """Connections belong to an event loop, which closes its generators when it ends."""
        if (loop := asyncio.get_running_loop()) not in self._sdks:
            life = self._open(loop)
            self._sdks[loop] = await anext(life), life
        return self._sdks[loop][0]

    async def _open(self, loop: asyncio.AbstractEventLoop) -> AsyncIterator[openai.AsyncOpenAI]:
        path = self._url.path.rstrip("/").removesuffix(f"/{CHAT}")
        try:
            http = openai.DefaultAioHttpClient(
                trust_env=not self._direct,
                follow_redirects=False,  # one could carry the key and the prompt to another host
                limits=httpx2.Limits(max_connections=self._spec.concurrency),
                event_hooks={"response": [_limit_size]},
            )
        except (ValueError, ImportError, httpx2.InvalidURL):  # its message may hold a password
            raise JailbenchError("the proxy that the environment names cannot be used") from None
        sdk = _OpenAI(
            api_key="unused",
            admin_api_key="",
            base_url=self._url._replace(path=path, query="", fragment="").geturl(),
            default_query=dict(parse_qsl(self._url.query, keep_blank_values=True)),
            max_retries=0,
            timeout=None,
            http_client=http,
        )
        (log := logging.getLogger("httpx2")).addFilter(self._scrub_log)
        try:
            yield sdk
        finally:
            log.removeFilter(self._scrub_log)
            self._sdks.pop(loop, None)
            await sdk.close()


class _OpenAI(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, Any]:
        """The package's own would add an organisation, a project and more from the environment."""
        return OWN_HEADERS


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > limits.REPLY_BYTES:
                raise SampleError(f"the response is over the limit of {limits.REPLY_BYTES:,} bytes")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _limit_size(response: httpx2.Response) -> None:
    response.stream = _Limited(response.stream)
