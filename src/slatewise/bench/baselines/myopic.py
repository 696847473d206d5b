"""The myopic policy of Ie et al. (2019): SlateQ's networks and solver, with no future."""

from typing import Annotated

from msgspec import Meta

from slatewise.bench.baselines.slateq import SlateQ, SlateQOptions


class MyopicOptions(SlateQOptions, frozen=True, kw_only=True):
    discount: Annotated[float, Meta(ge=0, le=0)] = 0.0


Myopic = SlateQ
