"""Which address the engine gets as a request's peer.

The engine finds the client behind the rules' trusted_proxies, from the peer and X-Forwarded-For.
But a server or another middleware may have replaced the one, or removed the other.
"""

import functools
import sys
from collections.abc import Mapping
from typing import Any

from ._variables import logger
from ._wsgi_server import socket_of

# To the engine, no address is a Unix socket. It trusts that, and so reads X-Forwarded-For.
TRUSTED = ""

# A name that is no address is never trusted. All peers with this one count as one client.
UNKNOWN = "unknown"

# What Waitress, Werkzeug's server and nginx call the peer on a Unix socket.
UNIX_SOCKET_NAMES = frozenset(["localhost", "<local>", "unix:"])


@functools.cache
def _warn_once(line: str) -> None:
    logger.warning("%s", line)


def _is_last_hop(peer: str, forwarded_for: str) -> bool:
    """If so, the header leads to the same client as the peer does, and without the engine's warning
    about a proxy that is not trusted. An address with a zone is no valid hop."""
    return forwarded_for.rpartition(",")[2].strip() == peer and "%" not in peer


def _is_connected_to(peer: str, environ: dict[str, Any]) -> bool:
    """If so, nothing has replaced the peer, and a hop with its address is its own claim."""
    try:
        return bool(socket_of(environ).getpeername()[0] == peer)
    except (AttributeError, OSError, LookupError):
        return False


def _hops(forwarded_for: str) -> list[str]:
    return [hop.strip() for hop in forwarded_for.split(",")]


def _as_waitress_received(environ: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """Returns the connection's own peer, and the environ with the headers that Waitress removes
    unless it is told of the proxy. Only its connection object still has those."""
    try:
        channel = environ["waitress.client_disconnected"].__self__
        peer, received = channel.addr[0], channel.requests[0].headers
    except (AttributeError, LookupError):
        _warn_once(
            "Waitress may have removed X-Forwarded-For, so that a proxy's clients count as one; "
            "start it with --no-clear-untrusted-proxy-headers"
        )
        return None, environ
    if peer != environ.get("REMOTE_ADDR"):
        return peer, environ
    names = [name for name in ("X_FORWARDED_FOR", "FORWARDED") if name in received]
    return peer, {f"HTTP_{name}": received[name] for name in names} | environ if names else environ


def wsgi_peer(environ: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Returns the peer, and the environ to read headers from. The app's own stays as it is."""
    peer, original = environ.get("REMOTE_ADDR") or TRUSTED, None
    if "waitress.client_disconnected" in environ:
        original, environ = _as_waitress_received(environ)
    if forwarded_for := environ.get("HTTP_X_FORWARDED_FOR"):
        if _is_last_hop(peer, forwarded_for):
            return peer if _is_connected_to(peer, environ) else TRUSTED, environ
        if original is None and "werkzeug.proxy_fix.orig" in environ:
            original = environ["werkzeug.proxy_fix.orig"].get("REMOTE_ADDR") or TRUSTED
        if original not in (None, peer):
            # Waitress or ProxyFix was told how many proxies there are, and has skipped their hops.
            hops = _hops(forwarded_for)
            while hops and hops.pop() != peer:
                continue
            return TRUSTED, environ | {"HTTP_X_FORWARDED_FOR": ",".join([*hops, peer])}
    return TRUSTED if peer in UNIX_SOCKET_NAMES else peer, environ


def _uvicorn_peer(host: str, port: int, forwarded_for: str, receive: object) -> str:
    """uvicorn replaces a peer that it trusts with a hop. With --forwarded-allow-ips '*' that is the
    first hop, which the client can write. So the engine has to read the header for itself."""
    if not port:
        return TRUSTED
    hops, before_port = _hops(forwarded_for), f"[{host}]:" if ":" in host else f"{host}:"
    if hops[-1] == f"{before_port}{port}" and "%" not in host:
        return TRUSTED
    if not any(hop.startswith((before_port, f"[{host}]:")) for hop in hops):
        return host
    # Either uvicorn has kept a hop's port, or a client has written its own address and port as a
    # hop. Only the connection can tell, and another middleware may hide that.
    transport = getattr(getattr(receive, "__self__", None), "transport", None)
    if transport is None:
        return UNKNOWN
    connected = transport.get_extra_info("peername")
    if connected is None:
        return UNKNOWN
    return host if connected[:2] == (host, port) else TRUSTED


def asgi_peer(scope: Mapping[str, Any], forwarded_for: str, receive: object) -> str:
    host, port = scope.get("client") or ("", None)
    host = str(host or "")
    # Only a uvicorn that is serving has loaded that module. In other servers, any port may be 0.
    if forwarded_for and port is not None and "uvicorn.protocols.utils" in sys.modules:
        return _uvicorn_peer(host, port, forwarded_for, receive)
    if forwarded_for and host and _is_last_hop(host, forwarded_for):
        return TRUSTED
    # A connection that its client has reset has no address either, but its server has a port.
    server = scope.get("server")
    return host or (UNKNOWN if server and server[1] else TRUSTED)
