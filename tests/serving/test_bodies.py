"""The bound on bodies that are held decoded."""

import asyncio

from slatewise.serving.bodies import BodyBudget
from slatewise.serving.limits import MAX_BODY_BYTES, MAX_DECODED_BYTES


def test_limit_decoding_many_large_bodies_admits_within_limit_in_order():
    budget, active_sizes, snapshots = BodyBudget(), [], []

    async def decode(size):
        async with budget.limit_decoding(size):
            active_sizes.append(size)
            snapshots.append(list(active_sizes))
            await asyncio.sleep(0)
            active_sizes.remove(size)

    async def decode_all(sizes):
        await asyncio.gather(*map(decode, sizes))

    half, full = MAX_DECODED_BYTES // 2, MAX_BODY_BYTES
    asyncio.run(decode_all([half, half, full, 100, full, half]))
    assert snapshots == [[half], [half, half], [half, half, 100], [full], [full], [half]]
