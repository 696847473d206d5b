"""The estimates, in a sentence."""

from typing import Any

from slatewise.evaluation.pages import number

_UNITS = {"value_per_visit": "visit", "reward_per_slate": "slate"}


def verdict(result: dict[str, Any], has_long_visits: bool) -> tuple[str, str]:
    """`better`, `worse`, `unclear` or `unknown`, and why.

    A model may trade reward now for reward later in either direction, so the reward per slate
    decides only where a visit is one slate.
    """
    if reason := result.get("reason"):
        return "unknown", f"This log cannot say whether the model is better: {reason}."
    visit, slate = (_sign(result["difference"][measure]) for measure in _UNITS)
    figures = " ".join(_change(result, measure) for measure in _UNITS)
    if sign := (visit if has_long_visits else slate):
        word = "better" if sign > 0 else "worse"
        scope = "over whole visits" if has_long_visits else "on visits of one slate"
        return word, f"The model is {word} than the logging policy {scope}. {figures}"
    if slate:
        return "unclear", (
            f"The model earns {'more' if slate > 0 else 'less'} on each slate, but the log cannot "
            f"tell what it earns over whole visits. {figures}"
        )
    return "unclear", f"The log cannot tell the model from the logging policy. {figures}"


def _sign(difference: dict[str, Any]) -> Any:
    if difference["estimate"] is None:
        return None
    return (difference["low"] > 0) - (difference["high"] < 0)


def _change(result: dict[str, Any], measure: str) -> str:
    change, unit = result["difference"][measure], _UNITS[measure]
    if change["estimate"] is None:
        return f"There is no estimate per {unit}: {change['reason']}."
    gain, low, high = ("+" * (x > 0) + number(x) for x in change.values())
    before = number(result["logging_policy"][measure]["estimate"])
    return f"Reward per {unit} would change by {gain} from {before} (95%: {low} to {high})."
