"""Traffic for the tests: a shop with a plain truth, and load that records what was acknowledged."""

import threading
import uuid
from contextlib import AbstractContextManager

import httpx
import msgspec
import numpy as np

from slatewise.serving.calls import read_feedback, read_rank
from slatewise.serving.deciding import Decider
from slatewise.serving.ledger import Answer, Ledger
from slatewise.serving.versions import load_version

GOODS = [
    {"id": f"{colour}-{size}", "features": {"colour": colour, "grams": 1000 + 50 * size}}
    for colour in ("red", "blue", "green")
    for size in range(3)
]


def shopper(number):
    """Even shoppers click only red goods, and odd ones only blue."""
    return {"id": f"shopper-{number}", "features": {"team": ("north", "south")[number % 2]}}


def wanted(number, slate):
    return [item for item in slate if item.startswith(("red", "blue")[number % 2])][:1]


class Desk:
    """The server's own path from a body to the store, without HTTP and with seeded draws."""

    def __init__(self, store, wait=600, seed=0):
        self.store, self.ledger = store, Ledger(store, wait)
        self.rng = np.random.default_rng(seed)
        self.reload()

    def reload(self):
        self.controls = self.store.controls()
        version = self.controls.serving
        self.decider = Decider(load_version(self.store, version), version)
        self.decider.rng = self.rng

    def send(self, read, *messages):
        """Each reply as a dict, or the status of its refusal."""
        calls = [read(msgspec.json.encode(message)) for message in messages]
        results = self.ledger.answer(calls, self.decider, self.controls)
        return [
            msgspec.json.decode(r.reply) if isinstance(r, Answer) else r.status for r in results
        ]

    def rank(self, **request):
        return self.send(read_rank, {"items": GOODS, "k": 2} | request)[0]

    def feedback(self, event_id, **outcome):
        return self.send(read_feedback, {"event_id": event_id} | outcome)[0]

    def shop(self, shoppers, **changes):
        """One slate each, and its feedback. Returns the share that got a click."""
        clicks = 0
        for part in np.array_split(shoppers, 1 + len(shoppers) // 100):
            asks = [{"user": shopper(n), "items": GOODS, "k": 2} | changes for n in part.tolist()]
            told = [
                {"event_id": reply["event_id"], "clicked": wanted(n, reply["slate"])}
                for n, reply in zip(part, self.send(read_rank, *asks), strict=True)
            ]
            assert all(isinstance(reply, dict) for reply in self.send(read_feedback, *told))
            clicks += sum(bool(outcome["clicked"]) for outcome in told)
        return clicks / len(shoppers)


class Load(AbstractContextManager):
    """Threads that shop at these servers, sending every call again until it is acknowledged."""

    def __init__(self, urls, threads=3, pause=0):
        self.replies, self.clicks, self.statuses = {}, {}, set()
        self._urls, self._pause, self._stop = urls, pause, threading.Event()
        self._threads = [
            threading.Thread(target=self._shop, args=(seed,), daemon=True)
            for seed in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _shop(self, seed):
        rng = np.random.default_rng(seed)
        with httpx.Client(timeout=30, trust_env=False) as http:

            def acknowledged(path, message):
                while not self._stop.is_set():
                    try:
                        response = http.post(rng.choice(self._urls) + path, json=message)
                        self.statuses.add(response.status_code)
                        if response.status_code != 503:
                            return response.is_success and response.json()
                    except httpx.TransportError:
                        pass
                    self._stop.wait(0.02)

            while not self._stop.wait(self._pause):
                number = int(rng.integers(200))
                event = {"event_id": str(uuid.uuid4())}
                ask = event | {"user": shopper(number), "items": GOODS, "k": 2}
                if not (reply := acknowledged("/v1/rank", ask)):
                    return
                self.replies[reply["event_id"]] = reply
                clicked = wanted(number, reply["slate"])
                if acknowledged("/v1/feedback", event | {"clicked": clicked}):
                    self.clicks[reply["event_id"]] = clicked

    def faults(self, rows):
        """How many acknowledged calls these exported rows lose or change, and double."""
        stored = {row["event_id"]: row for row in rows}
        lost = sum(
            name not in stored
            or (stored[name]["shown"], stored[name]["probability"])
            != (reply["slate"], reply["probability"])
            for name, reply in self.replies.items()
        )
        lost += sum(
            name not in stored
            or (stored[name]["clicked"], stored[name]["reward"]) != (clicked, len(clicked))
            for name, clicked in self.clicks.items()
        )
        return {"lost": lost, "doubled": len(rows) - len(stored)}
