"""A Ray actor on the driver's node. It gives workers the checkpoint store and the driver's replies."""

import asyncio
from collections import defaultdict
from pathlib import Path
from typing import Any

from graphtune.tuner.store.checkpoints import CheckpointStore


class DriverActor:
    """Tune's own checkpoints need storage that all nodes share, and `tune.report` returns no reply."""

    def __init__(self) -> None:
        self._replies: dict[str, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)

    async def send_reply(self, worker_id: str, reply: Any) -> None:
        self._replies[worker_id].put_nowait(reply)

    async def receive_reply(self, worker_id: str) -> Any:
        return await self._replies[worker_id].get()

    async def call_store(self, directory: Path, method_name: str, *arguments: Any) -> Any:
        return await asyncio.to_thread(getattr(CheckpointStore(directory), method_name), *arguments)
