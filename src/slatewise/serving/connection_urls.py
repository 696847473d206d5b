"""postgresql:// URLs, as libpq connection parameters."""

import os
import re
from urllib.parse import unquote

from slatewise.errors import InputError

DEFAULT_PARAMETERS = {
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}

# Not libpq's own parser: it quotes its input in errors, and misreads a `/` in a password.
_URL = re.compile(
    r"[\w+]+://(?:(?P<user>[^:/?@]*)(?::(?P<password>[^@]*))?@)?"
    r"(?P<hosts>[^/?]*)(?:/(?P<dbname>[^?]*))?(?:\?(?P<query>.*))?"
)
_HOST = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]*))(?::(?P<port>\d*))?")
# No message may quote the URL: once it is mistyped, its password could be anywhere in it.
_SYNTAX_ERROR = "the store's URL is not postgresql://USER:PASSWORD@HOST:PORT/DB"


def parse_connection_url(url: str) -> dict[str, str]:
    """The URL's parameters, and `DEFAULT_PARAMETERS` for those that it does not set."""
    if url.count("@") > 1:
        raise InputError("the store's URL has more than one @: write those in a name as %40")
    if not (match := _URL.fullmatch(url)):
        raise InputError(_SYNTAX_ERROR)
    parameters = {name: unquote(match[name] or "") for name in ("user", "password", "dbname")}
    parameters |= _parse_hosts(match["hosts"])
    query_hosts = []
    for pair in filter(None, (match["query"] or "").split("&")):
        name, separator, value = pair.partition("=")
        if not separator:
            raise InputError(_SYNTAX_ERROR)
        parameters[name] = unquote(value.replace("+", " ") if name == "options" else value)
        if name == "host":
            query_hosts.append(parameters[name])
    if len(query_hosts) > 1 or any(host.count(":") == 1 for host in query_hosts):
        # SQLAlchemy's form of a host list: ?host=a:5432&host=b:5433
        parameters |= {k: v for k, v in _parse_hosts(",".join(query_hosts)).items() if v}
    defaults = dict(DEFAULT_PARAMETERS)
    if "PGCONNECT_TIMEOUT" in os.environ:
        del defaults["connect_timeout"]
    return defaults | {name: value for name, value in parameters.items() if value}


def format_database_name(parameters: dict[str, str]) -> str:
    """A URL with the hosts and the database, and no credentials."""
    hosts, ports = (parameters.get(name, "").split(",") for name in ("host", "port"))
    addresses = []
    for index, host in enumerate(hosts):
        port = ports[min(index, len(ports) - 1)]
        addresses.append((f"[{host}]" if ":" in host else host) + (port and f":{port}"))
    return f"postgresql://{','.join(addresses)}/{parameters.get('dbname', '')}".rstrip("/")


def _parse_hosts(addresses: str) -> dict[str, str]:
    hosts, ports = [], []
    for address in addresses.split(","):
        if not (match := _HOST.fullmatch(address)):
            raise InputError(_SYNTAX_ERROR)
        hosts.append(unquote(match["ipv6"] or match["name"]))
        ports.append(match["port"] or "")
    return {"host": ",".join(hosts), "port": ",".join(ports) if any(ports) else ""}
