"""Checks that the ranks of a torch process group have opened the same epoch.

They compare through the group's key-value store, where no rank waits for another. A collective would hang whenever
one rank opened a loader that the others did not.
"""

import collections
import os
import sys
import time

from patchfeed import _client
from patchfeed._ranks import Ranks, process_group_ranks

_LONGEST_PAUSE = 2.0

# The terms of each loader that this process has opened, in order, by topic and rank.
_opened: dict[tuple[str, int], list[str]] = collections.defaultdict(list)


class GroupAgreement:
    """One loader's side. The group may be made after the loader is."""

    def __init__(self, topic: str, terms: str, ranks: Ranks) -> None:
        self._topic = topic
        self._ranks = ranks
        self._ours = _opened[topic, ranks.rank] if ranks.world > 1 else []
        self._nth = len(self._ours)
        self._ours.append(terms)
        # If each rank agrees with its neighbours, all agree.
        self._unheard = {(ranks.rank + step) % ranks.world for step in (-1, 1)} - {ranks.rank}
        self._pause = 0.001
        self._next_look = 0.0
        self._exchange(set())

    def check(self) -> None:
        """Raises UsageError if a neighbour contradicts this loader. It is cheap enough to call for every batch."""
        if not self._unheard or time.monotonic() < self._next_look:
            return
        for rank, theirs in self._exchange(self._unheard).items():
            if _client.compare_ranks(self._ours, self._nth, theirs, rank):
                self._unheard.discard(rank)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self._next_look = time.monotonic() + self._pause

    def _exchange(self, ranks: set[int]) -> dict[int, list[str]]:
        """Posts our terms, and returns what those ranks have posted so far."""
        group = process_group_ranks()
        # Other ranks than the group's own may belong to several jobs within it.
        if not self._unheard or group is None or (group.rank, group.world) != (self._ranks.rank, self._ranks.world):
            return {}
        # torchrun's store outlives a restart of the ranks.
        prefix = f"patchfeed/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '')}/{self._topic}"
        try:
            store = sys.modules["torch.distributed"].distributed_c10d._get_default_store()
            store.set(f"{prefix}/{group.rank}", " ".join(self._ours))
            # Unlike get, this does not wait for the key.
            return {rank: store.compare_set(f"{prefix}/{rank}", "", "").decode().split() for rank in ranks}
        except RuntimeError:
            # The rank that held the store has ended, or the backend has none.
            self._unheard = set()
            return {}
