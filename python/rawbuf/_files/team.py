"""Keeps the processes of a JAX job in step, so that they succeed or fail together."""

import collections
import contextlib
import hashlib
import json
import time
from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax._src import distributed

from rawbuf._native.error import Error
from rawbuf._native.table import Code

_LONGEST_PAUSE = 0.25
# How many teams each set of processes has formed. They form them in the same order.
_formed: collections.Counter[str] = collections.Counter()


class Team:
    """This process, and any others that take the same steps. They talk through JAX's own store."""

    def __init__(self, processes: Iterable[int], timeout: float) -> None:
        self._members, self._timeout, self._steps = sorted(processes), timeout, 0
        self.is_alone = len(self._members) < 2
        self.leads = self.is_alone or jax.process_index() == self._members[0]
        name = hashlib.sha256(repr(self._members).encode()).hexdigest()[:16]
        _formed[name] += 1
        self._prefix = f"rawbuf/team/{name}/{_formed[name]}"

    def step(self, work: Callable[[], Any]) -> list[Any]:
        """Gives what `work` gave in each process, the leader's first. If one fails, all raise."""
        if self.is_alone:
            return [work()]
        self._steps += 1
        try:
            value = work()
        except BaseException as error:
            is_ours = isinstance(error, Error)
            with contextlib.suppress(Error):
                self._tell(error.args if is_ours else (Code.ABORTED, repr(error)))
            raise
        self._tell((Code.OK, value))
        reports = self._listen()
        for process, (code, cause) in zip(self._members, reports, strict=True):
            if code != Code.OK:
                raise Error(code, f"in process {process}: {cause}")
        if self.leads:
            _ask("key_value_delete", f"{self._prefix}/{self._steps - 1}/")
        return [value for _, value in reports]

    def _tell(self, report: tuple[Any, ...]) -> None:
        key = f"{self._prefix}/{self._steps}/{jax.process_index()}"
        _ask("key_value_set", key, json.dumps(report))

    def _listen(self) -> list[Any]:
        deadline, pause = time.monotonic() + self._timeout, 0.001
        while True:
            found = _ask("key_value_dir_get", f"{self._prefix}/{self._steps}/")
            reports = {int(key.rpartition("/")[2]): json.loads(text) for key, text in found}
            if not (silent := [process for process in self._members if process not in reports]):
                return [reports[process] for process in self._members]
            if time.monotonic() > deadline:
                message = f"process {silent[0]} has not come this far in {self._timeout} s"
                raise Error(Code.DEADLINE_EXCEEDED, f"{message}: every process must make the call")
            time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))


def _ask(method: str, *arguments: str) -> Any:
    if (client := distributed.global_state.client) is None:
        raise Error(Code.FAILED_PRECONDITION, "jax.distributed is not running")
    try:
        return getattr(client, method)(*arguments)
    except RuntimeError as error:
        raise Error(Code.UNAVAILABLE, f"the other processes cannot be reached: {error}") from None
