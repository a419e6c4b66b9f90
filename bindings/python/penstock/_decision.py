"""What the rules have found out about a request, for the app to read."""

from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from ._native import Transaction

# Under this key, a WSGI environ or an ASGI scope has its RequestDecision.
DECISION = "penstock.decision"


class RuleDecision(NamedTuple):
    """`remaining` is a Decimal if there is a currency, and None if there is no limit."""

    plan: str | None
    remaining: int | Decimal | None
    currency: str | None


class _Part(NamedTuple):
    """What one middleware has found."""

    customer: dict[str, str] | None
    summary: RuleDecision
    rules: dict[str, RuleDecision]


def _rule(plan: str | None, remaining: str | None, currency: str | None) -> RuleDecision:
    if remaining is None:
        return RuleDecision(plan, None, None)
    return RuleDecision(plan, Decimal(remaining) if currency else int(remaining), currency)


class RequestDecision:
    """The customer of a request, the plan and what is left. It can be read after the response too.

    `plan` and `remaining` are those of the first rule that has one. Rules that count by customer
    come first.
    """

    def __init__(self, transaction: Transaction | None, outer: "RequestDecision | None") -> None:
        self._transaction, self._outer = transaction, outer

    @cached_property
    def _parts(self) -> list[_Part]:
        """From the outermost middleware on, but with those that know the customer first."""
        found = self._transaction.decision() if self._transaction else None
        cells, summary, rules = found or (None, (None, None, None), [])
        own = _Part(
            None if cells is None else dict(cells),
            _rule(*summary),
            {name: _rule(*fields) for name, fields in rules},
        )
        parts = [*self._outer._parts, own] if self._outer else [own]
        return sorted(parts, key=lambda part: part.customer is None)

    @property
    def _limited(self) -> RuleDecision:
        limited = (part.summary for part in self._parts if part.summary.remaining is not None)
        return next(limited, RuleDecision(None, None, None))

    @property
    def customer(self) -> dict[str, str] | None:
        """The row of the customers file, without its key. None if the request has no known key."""
        return self._parts[0].customer

    @property
    def plan(self) -> str | None:
        return next((part.summary.plan for part in self._parts if part.summary.plan), None)

    @property
    def remaining(self) -> int | Decimal | None:
        return self._limited.remaining

    @property
    def currency(self) -> str | None:
        return self._limited.currency

    @property
    def rules(self) -> dict[str, RuleDecision]:
        """The enforced rules that applied, by name."""
        return {name: rule for part in reversed(self._parts) for name, rule in part.rules.items()}

    def __repr__(self) -> str:
        """Error reports print the environ, so this leaves out the customer's cells."""
        return f"<RequestDecision plan={self.plan!r} remaining={self.remaining!r}>"


# For a request that no rule has decided.
NO_DECISION = RequestDecision(None, None)
