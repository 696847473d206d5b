"""Encoded items, found by their JSON, so that one which is offered again is not decoded again."""

from contextlib import suppress

import numpy as np

from slatewise.errors import InputError
from slatewise.logs.encoder import Encoder, Query
from slatewise.logs.requests import RankRequest, parse
from slatewise.model.transitions import Features
from slatewise.serving.calls import LazyRequest

MOST_ITEMS, MOST_BYTES = 2**16, 16 * 2**20
"""The bytes bound the JSON and the arrays, each."""


class ItemCache:
    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        row_bytes = sum(part[0].nbytes for part in encoder.catalogue)
        self._room = min(MOST_ITEMS, MOST_BYTES // row_bytes)
        self._table = Features(
            *(np.empty((self._room, part.shape[1]), part.dtype) for part in encoder.catalogue)
        )
        self._ids = np.empty(self._room, object)
        self._mismatch_counts = np.zeros(self._room, np.intp)
        self._has_mismatches = False
        self._rows: dict[bytes, int] = {}
        self._bytes = 0

    def encode(self, request: RankRequest, body: bytes, history: bytes | None) -> Query:
        """What `Encoder.encode` gives for this body, errors included."""
        if isinstance(request, LazyRequest) and request.items is not None:
            with suppress(InputError):
                if query := self._recalled(request, list(map(bytes, request.items)), history):
                    return query
            request = parse(body, RankRequest)
        return self.encoder.encode(request, history)

    def _recalled(
        self, request: RankRequest, texts: list[bytes], history: bytes | None
    ) -> Query | None:
        if len(texts) > self._room:
            return None
        if len(self._rows) + len(texts) > self._room or self._bytes > MOST_BYTES:
            self._rows, self._bytes = {}, 0
        found = list(map(self._rows.get, texts))
        new = (
            [t for t, row in zip(texts, found, strict=True) if row is None] if None in found else []
        )
        listed = b'{"items":[%b]}' % b",".join(new)
        partial = RankRequest(user=request.user, items=parse(listed, RankRequest).items)
        query = self.encoder.encode(partial, history)
        if new:
            self._add(new, query)
            found = list(map(self._rows.get, texts))
        rows = np.array(found, np.intp)
        ids = self._ids.take(rows).tolist()
        if len(set(ids)) < len(ids):
            return None
        mask = self.encoder.create_mask(ids, request.exclude)
        items = Features(*(part.take(rows, 0) for part in self._table))
        recalled = Query(ids, query.users, items, mask)
        recalled.user_mismatch_count = query.user_mismatch_count
        if self._has_mismatches:
            counts = self._mismatch_counts.take(rows)
            recalled.item_mismatch_rows = np.repeat(np.arange(len(rows)), counts).tolist()
        return recalled

    def _add(self, texts: list[bytes], encoded: Query) -> None:
        start, end = len(self._rows), len(self._rows) + len(texts)
        self._table.values[start:end], self._table.tokens[start:end] = encoded.items.at(...)
        self._ids[start:end] = encoded.ids
        mismatch_rows = np.array(encoded.item_mismatch_rows, np.intp)
        self._mismatch_counts[start:end] = np.bincount(mismatch_rows, minlength=len(texts))
        self._has_mismatches |= len(mismatch_rows) > 0
        self._rows.update(zip(texts, range(start, end), strict=True))
        self._bytes += sum(map(len, texts))
