from collections.abc import Callable
from typing import final

@final
class Encoder:
    def __new__(
        cls,
        address_of: Callable[[str], int],
        error_for: Callable[[str, int], BaseException],
        closed_error: Callable[[], BaseException],
        device: int,
        queue: int,
        semaphore: int,
        no_stages: int,
        no_access: int,
        validated: bool,
        /,
    ) -> Encoder: ...
    def submit(self, command_buffer: int, queries: int, marks: int, batch: bytes, /) -> int: ...
    def completed(self) -> int: ...
    def timestamps(self, queries: int, marks: int, /) -> list[int]: ...
    def close(self) -> None: ...
