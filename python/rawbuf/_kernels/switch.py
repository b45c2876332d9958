"""`RAWBUF_CHECK`: wraps every FFI target as it is registered, and sums up at exit.

Each platform has one registrar, which gets the targets that were queued before it came and all
later ones. We wrap the registrars, so the order of imports does not matter.
"""

import atexit
import ctypes
import functools
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from rawbuf._arguments.text import clean
from rawbuf._kernels.after_import import after_import
from rawbuf._kernels.checked import address_of, checked
from rawbuf._native.error import Error
from rawbuf._native.library import api, check

VARIABLE = "RAWBUF_CHECK"
# Each is a list of patterns for the names of targets, in the variable `RAWBUF_CHECK_<NAME>`.
LISTS = {
    "include": "check only these targets",
    "exclude": "leave these targets alone",
    "stateful": "never repeat a call of these targets",
}
_OFF, _ON = ("", "0", "false", "off", "no"), ("1", "true", "on", "yes", "strict")
_PLATFORMS = {"cpu": "cpu", "Host": "cpu", "CUDA": "cuda", "cuda": "cuda"}
_CLIENT = "jaxlib.xla_client"
_TYPED, _COMMAND_BUFFER_COMPATIBLE = 1, 1


class Switch:
    def __init__(self) -> None:
        self.read_settings()
        # The entry point of each checked target, and for each reason, the targets that are not.
        self._checked: dict[str, int] = {}
        self._unchecked: defaultdict[str, set[str]] = defaultdict(set)
        self._seen: set[str] = set()
        self.trouble: str | None = None
        self.is_told = False
        self._process = os.getpid()

    def read_settings(self) -> None:
        self.is_strict = _setting(VARIABLE).lower() == "strict"
        texts = {name: _setting(f"{VARIABLE}_{name.upper()}") for name in LISTS}
        self._patterns = {name: text.replace(",", " ").split() for name, text in texts.items()}

    def fail(self, trouble: str) -> None:
        """JAX only logs what its plugins raise, so this says it now, and sets the exit status."""
        if not self.trouble:
            self.trouble = f"rawbuf: ERROR: custom calls are NOT being checked: {trouble}"
            print(self.trouble, file=sys.stderr, flush=True)

    def hook(self, client: Any) -> None:
        try:
            api.error_code(None)  # Loads the library.
            add_registrar, registrars = (
                client.register_custom_call_handler,
                client._custom_callback_handler,
            )
        except (AttributeError, OSError, Error) as error:
            return self.fail(f"cannot hook this version of JAX: {error}")
        client.register_custom_call_handler = lambda platform, registrar: add_registrar(
            platform, functools.partial(self._register, registrar)
        )
        for platform, registrar in [*registrars.items()]:
            registrars[platform] = functools.partial(self._register, registrar)
            if _PLATFORMS.get(platform) == "cpu":
                self.fail("JAX had started before rawbuf was imported")
            else:
                self._unchecked["registered before rawbuf was imported"].add(f"those of {platform}")

    def _register(
        self,
        registrar: Callable[..., None],
        name: Any,
        handler: Any,
        platform: str,
        version: int = 0,
        traits: int = 0,
    ) -> None:
        target = name.decode(errors="replace") if isinstance(name, bytes) else str(name)
        label = target if _PLATFORMS.get(platform) == "cpu" else f"{target} ({platform})"
        self._seen.add(label)
        if reason := self._why_not(target, platform, version):
            self._unchecked[reason].add(label)
        elif wrapped := self._wrap(handler, target, label, _PLATFORMS[platform]):
            handler, traits = wrapped, traits & ~_COMMAND_BUFFER_COMPATIBLE
        registrar(name, handler, platform, version, traits)

    def _why_not(self, target: str, platform: str, version: int) -> str | None:
        is_included = not self._patterns["include"] or self._matches(target, "include")
        if not is_included or self._matches(target, "exclude"):
            return "excluded"
        if platform not in _PLATFORMS:
            return "on another platform"
        return None if version == _TYPED else "untyped"

    def _matches(self, target: str, name: str) -> bool:
        return any(fnmatchcase(target, pattern) for pattern in self._patterns[name])

    def _wrap(self, handler: Any, target: str, label: str, platform: str) -> Any:
        # An earlier stage is there to keep state.
        has_stages = isinstance(handler, Mapping) and bool(handler.keys() - {"execute", "record"})
        options = {
            "strict": self.is_strict,
            "stateful": has_stages or self._matches(target, "stateful"),
        }
        try:
            wrapped = checked(handler, platform, name=target, modified_inputs=True, **options)  # type: ignore[arg-type]
        except Error as error:
            self._unchecked[error.args[1]].add(label)
            return None
        entry_point = _execute(wrapped)
        if _counts(entry_point) is not None:  # Our own handlers come back as they are.
            self._checked[label] = entry_point
        return wrapped

    def summary(self) -> str:
        self.is_told = True
        self._look_for_the_unseen()
        counts = {name: _counts(it) or [0, 0, 0] for name, it in sorted(self._checked.items())}
        called = {name: it for name, it in counts.items() if any(it)}
        calls, failures = (sum(it[index] for it in called.values()) for index in (0, 1))
        mode = " strictly" if self.is_strict else ""
        lines = [
            f"rawbuf: checked {calls} calls of {len(called)} targets{mode}, and {failures} failed; "
            f"{len(counts) - len(called)} more targets were never called"
        ]
        for name, (calls, failures, partial) in called.items():
            notes = f", {failures} FAILED" if failures else ""
            notes += f", {partial} not fully checked for reads" if partial else ""
            lines.append(f"  {name}: {calls} calls{notes}")
        for reason, names in sorted(self._unchecked.items()):
            lines.append(f"  not checked ({reason}): {', '.join(sorted(names))}")
        return "\n".join([*lines, self.trouble] if self.trouble else lines)

    def _look_for_the_unseen(self) -> None:
        if self.trouble or _CLIENT not in sys.modules:
            return
        try:
            targets = sys.modules["jaxlib._jax"].custom_call_targets("cpu")
        except (AttributeError, KeyError) as error:
            return self.fail(f"cannot list the targets of this version of JAX: {error}")
        unseen = {name for name in targets if not name.startswith("__")} - self._seen
        if any(name.startswith("lapack_") for name in unseen):
            self.fail("this version of JAX registered its targets past the hook")
        elif unseen:
            self._unchecked["registered from C++"] = unseen

    def at_exit(self) -> None:
        if os.getpid() != self._process:
            return
        if not self.is_told and _CLIENT in sys.modules:
            print(self.summary(), file=sys.stderr)
        if self.trouble:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(3)


active: Switch | None = None


def obey_environment() -> Switch | None:
    """Turns the checks on, once, if the variable asks for them."""
    global active
    mode = _setting(VARIABLE).lower()
    if active is None and mode not in _OFF:
        active = Switch()
        atexit.register(active.at_exit)
        if mode in _ON:
            after_import(_CLIENT, active.hook)
        else:
            active.fail(f"{VARIABLE} is {mode!r}; valid values are 0, 1 and strict")
    return active


def turn_on(is_strict: bool, lists: Mapping[str, list[str] | None]) -> Switch:
    """Through the environment, which child processes inherit."""
    was_strict = _setting(VARIABLE).lower() == "strict"
    os.environ[VARIABLE] = "strict" if is_strict or was_strict else "1"
    os.environ.update({f"{VARIABLE}_{k.upper()}": ",".join(v) for k, v in lists.items() if v})
    switch = obey_environment()
    assert switch is not None
    switch.read_settings()
    return switch


def _setting(name: str) -> str:
    return clean(os.environ.get(name, ""))


def _execute(handler: Any) -> int:
    return address_of(handler["execute"] if isinstance(handler, Mapping) else handler)


def _counts(entry_point: int) -> list[int] | None:
    """Its calls, its failures, and its strict calls that had state or random results."""
    counts = [ctypes.c_int64() for _ in range(3)]
    try:
        check(api.handler_counts(entry_point, *map(ctypes.byref, counts)))
    except Error:
        return None
    return [count.value for count in counts]
