"""How a worker finds the chief of its own search, when several searches follow one another.

A chief goes on answering for a while after its last trial. It therefore posts which search it runs
and which ones are over, in the only thing that Keras Tuner lets a worker read: the search space.
"""

import contextlib
import hashlib
import json
import os
import re
import time
import uuid
from typing import Any

import grpc
import keras_tuner

CHIEF_TIMEOUT = 300  # seconds
STOPPING = 2  # seconds. A chief's server takes up to one to stop, and shares its port until then
# Two searches in a row may be alike, so each run of one has a token beside its digest.
_over: dict[str, str] = {}  # the runs that this process has ended, with their digests
_met: set[str] = set()  # the chiefs' runs that this worker has joined or skipped


def role() -> str:
    """What Keras Tuner's variables make of this process: "alone", "chief" or "worker"."""
    if "KERASTUNER_ORACLE_IP" not in os.environ:
        return "alone"
    return "chief" if "chief" in os.environ.get("KERASTUNER_TUNER_ID", "") else "worker"


class Notice:
    """Stands for one search, by a digest of all that its processes must agree on."""

    def __init__(self, identity: Any) -> None:
        self.digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
        self.run = uuid.uuid4().hex

    def close(self) -> None:
        _over[self.run] = self.digest

    def posted_on(self, space: keras_tuner.HyperParameters) -> keras_tuner.HyperParameters:
        notice = {"search": self.digest, "run": self.run, "over": list(_over.items())}
        space.Fixed("notice", json.dumps(notice))
        return space

    def find_chief(self) -> bool:
        """Wait for this search's chief. False if it has already gone on to another search."""
        address = f"{os.environ['KERASTUNER_ORACLE_IP']}:{os.environ['KERASTUNER_ORACLE_PORT']}"
        while True:
            posted = _read_notice(address)
            over = dict(posted["over"])
            is_open = posted["run"] not in over
            if is_open and posted["search"] == self.digest:
                _met.add(posted["run"])
                return True
            if missed := [run for run in over if over[run] == self.digest and run not in _met]:
                _met.add(missed[0])
                return False
            if is_open:
                raise ValueError(
                    "A worker needs the same data, model and options as its chief, and this one's "
                    f"differ. Received: KERASTUNER_TUNER_ID={os.environ['KERASTUNER_TUNER_ID']}, "
                    f"address={address}."
                )
            time.sleep(1)


def _read_notice(address: str) -> dict[str, Any]:
    """Keras Tuner's own client would wait for an hour on a server that stops under its call."""
    deadline = time.monotonic() + CHIEF_TIMEOUT
    while (left := deadline - time.monotonic()) > 0:
        with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            get_space = channel.unary_unary("/keras_tuner.Oracle/GetSpace")
            with contextlib.suppress(grpc.RpcError):
                reply = get_space(b"", timeout=min(left, 5), wait_for_ready=True)
                return json.loads(re.findall(rb'\{"search".*?\}', reply)[-1])
        time.sleep(0.2)
    raise ConnectionError(
        f"No chief answered in {CHIEF_TIMEOUT} s. Received: address={address}. "
        "Start the chief, or see whether its search is already complete."
    )
