"""The values of the rules' var:NAME sources, on their way from the app to the engine."""

import logging
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv6Address
from numbers import Integral, Real
from uuid import UUID

logger = logging.getLogger("penstock")

Variables = Mapping[str, object]

# Under this key, a WSGI environ or an ASGI scope has the variables.
VARIABLES = "penstock.variables"

# A number with a larger exponent keeps it, since it could take any amount of memory to write out.
PLAIN_EXPONENT_MAX = 40


def _text(what: str, value: object) -> str:
    """Other objects are refused. Their text may be the same for every client, or new each time."""
    if isinstance(value, (str, bool, UUID, IPv4Address, IPv6Address)):
        return str(value)
    if isinstance(value, (int, Integral)):
        return str(int(value))
    if isinstance(value, (float, Decimal, Real)):
        number = value if isinstance(value, Decimal) else Decimal(repr(float(value)))
        return f"{number:f}" if abs(number.adjusted()) <= PLAIN_EXPONENT_MAX else str(number)
    if isinstance(value, Enum):
        return str(value)
    raise TypeError(f"{what} is a {type(value).__name__} object; give a str, bytes or a number")


def _bytes(what: str, value: object) -> bytes:
    if isinstance(value, bytes):
        return value
    return _text(what, value).encode(errors="backslashreplace")


def encoded(variables: Variables) -> list[tuple[bytes, bytes]]:
    return [
        (name.encode(), _bytes(f"the variable {name!r}", value))
        for name, value in variables.items()
        if value is not None
    ]


def key_parts(key: object) -> tuple[bytes, ...]:
    """A key is a value as for a variable, or a tuple of them."""
    parts = key if isinstance(key, (tuple, list)) else (key,)
    return tuple([b"" if part is None else _bytes("the key", part) for part in parts])


def encoded_at_end(variables: Variables) -> list[tuple[bytes, bytes]]:
    """Logs a wrong value and leaves it out, since the request has to be settled all the same."""
    pairs = []
    for name, value in variables.items():
        try:
            pairs += encoded({name: value})
        except TypeError as error:
            logger.error("%s", error)
    return pairs
