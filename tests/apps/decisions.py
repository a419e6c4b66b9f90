"""The routes of the Python apps that show a request's decision."""

import json

kept = []


def decision_as_json(request, path, keeps):
    """`request` is an environ or a scope."""
    decision = kept.pop() if path == "/kept-decision" else request["penstock.decision"]
    if keeps:
        kept.append(decision)
        return b"null"
    fields = {
        name: getattr(decision, name) for name in ("customer", "plan", "remaining", "currency")
    }
    fields["rules"] = {name: rule._asdict() for name, rule in decision.rules.items()}
    return json.dumps(fields, default=float).encode()
