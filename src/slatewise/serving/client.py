"""A typed client for the server. It needs only httpx and msgspec."""

import time
import uuid
from collections.abc import Sequence
from typing import Any, Self

import httpx
import msgspec

from slatewise.logs.requests import Feedback, Item, RankReply, RankRequest, User, parse

__all__ = ["Client", "Item", "RankReply", "ServerError", "User"]


class ServerError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


class Client:
    """Calls that meet a broken connection or a 503 are sent again; the server counts them once."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        token: str | None = None,
        timeout: float = 10.0,
        retries: int = 3,
    ) -> None:
        headers = {"Content-Type": "application/json"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout)
        self._retries = retries

    def rank(
        self,
        user: User | None = None,
        items: Sequence[Item] | None = None,
        *,
        k: int | None = None,
        exclude: Sequence[str] = (),
        event_id: str | None = None,
    ) -> RankReply:
        event_id = event_id or str(uuid.uuid4())  # made here, so that a retry is the same event
        fields = {"event_id": event_id, "user": user, "items": items, "k": k, "exclude": exclude}
        reply = self._post("/v1/rank", parse(fields, RankRequest))
        return msgspec.json.decode(reply, type=RankReply)

    def feedback(
        self,
        event_id: str,
        clicked: Sequence[str] = (),
        *,
        reward: float | None = None,
        left: bool = False,
    ) -> None:
        fields = {"event_id": event_id, "clicked": clicked, "reward": reward, "left": left}
        self._post("/v1/feedback", parse(fields, Feedback))

    def healthy(self) -> bool:
        try:
            return self._http.get("/v1/health").is_success
        except httpx.TransportError:
            return False

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _post(self, path: str, message: Any) -> bytes:
        body = msgspec.json.encode(message)
        for attempt in range(self._retries):
            try:
                return self._send(path, body)
            except (httpx.TransportError, ServerError) as error:
                if isinstance(error, ServerError) and error.status != 503:
                    raise
                time.sleep(0.1 * 2**attempt)
        return self._send(path, body)

    def _send(self, path: str, body: bytes) -> bytes:
        response = self._http.post(path, content=body)
        if not response.is_success:
            raise ServerError(response.status_code, response.text)
        return response.content
