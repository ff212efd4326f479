"""Things of many parts, which start in order and stop in reverse."""

from abc import ABC, abstractmethod
from contextlib import AsyncExitStack
from typing import Self


class Lifetime(ABC):
    """An async context manager. If its start fails halfway, what did start is stopped."""

    _exits: AsyncExitStack

    @abstractmethod
    async def _open(self) -> None:
        """Start each part, and note in `_exits` how to stop it."""

    async def close(self) -> None:
        await self._exits.aclose()

    async def __aenter__(self) -> Self:
        self._exits = AsyncExitStack()
        try:
            await self._open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
