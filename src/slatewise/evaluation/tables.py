"""Results as text for a terminal."""

from typing import Any

from slatewise.evaluation.pages import number

Table = tuple[list[str], list[list[str]]]
"""A header and rows."""


def returns_table(summary: dict[str, Any]) -> Table:
    rows = [[name, *_cells(value)] for name, value in summary["return_per_visit"].items()]
    return ["policy", "return per visit", "95% interval"], rows


def estimates_table(result: dict[str, Any]) -> Table:
    sides = {"model": result, "logging": result["logging_policy"], "change": result["difference"]}
    rows = [
        [name, *_cells(side["reward_per_slate"]), *_cells(side["value_per_visit"])]
        for name, side in sides.items()
    ]
    return ["policy", "per slate", "95% interval", "per visit", "95% interval"], rows


def evidence_lines(result: dict[str, Any]) -> str:
    evidence = result["evidence"]
    lines = [f"Read {result['rows']:,} rows; {evidence['slates']:,} slates count as evidence."]
    for cause, count in (result["dropped"] | evidence["left_out"]).items():
        lines.append(f"Left out {count:,}: {cause}.")
    if result["effective_sample_size"] is not None:
        lines.append(
            "Effective sample size {effective_sample_size:,.0f}, overlap {overlap:.1%}, "
            "with weights on the {weights[used]}.".format(**result)
        )
    return "\n".join(lines)


def _cells(value: dict[str, Any]) -> list[str]:
    if value["estimate"] is None:
        return ["none", ""]
    return [number(value["estimate"]), f"{number(value['low'])} to {number(value['high'])}"]
