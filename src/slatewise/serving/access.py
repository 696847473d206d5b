"""Who may call: anyone with the token or, where none is set, programs on this machine."""

import base64
import hmac
import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from slatewise.serving.limits import RefusedError


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_access(headers: dict[bytes, bytes], token: str | None) -> None:
    host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
    if token is not None:
        if not hmac.compare_digest(_offered(headers.get(b"authorization", b"")), token.encode()):
            raise RefusedError(401, "send the server's token as `Authorization: Bearer TOKEN`")
    elif not _names_loopback(host):  # a proxy, or a web page whose name was pointed at loopback
        raise RefusedError(403, "the Host header is not loopback: such requests need a token")
    # A browser lets any site post to loopback, and adds a remembered password by itself.
    if origin is not None and origin.partition(b"://")[2] != host:
        raise RefusedError(403, "the Origin header names another site")


def _offered(authorization: bytes) -> bytes:
    """A bearer token or, from a browser, the password of basic authentication."""
    scheme, _, secret = authorization.partition(b" ")
    if scheme.lower() != b"basic":
        return secret.strip() if scheme.lower() == b"bearer" else b""
    try:
        return base64.b64decode(secret).partition(b":")[2]
    except ValueError:
        return b""


@lru_cache(maxsize=16)
def _names_loopback(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit("//" + host.decode()).hostname or "")
    except ValueError:
        return False
