"""Registers the library with JAX as a PJRT plugin."""

from rawbuf._error import Error
from rawbuf._paths import library_path
from rawbuf._table import Code

_PLATFORM = "rawbuf"
# The highest priority becomes JAX's default back end, and stock CPU has 0.
_PRIORITY = -100


def initialize() -> None:
    """Adds the JAX platform `rawbuf`, whose devices are `jax.devices("rawbuf")`.

    Call it before JAX first uses a device. The default back end stays as it is, and a second call
    does nothing.
    """
    from jax._src import xla_bridge  # JAX has no public way to register a plugin.

    if _PLATFORM in xla_bridge._backend_factories:
        return
    if xla_bridge.backends_are_initialized():
        raise Error(
            Code.FAILED_PRECONDITION,
            "JAX has already started its back ends: call rawbuf.initialize() before the first use "
            "of a device or an array",
        )
    xla_bridge.register_plugin(
        _PLATFORM, priority=_PRIORITY, library_path=library_path(), options={"backend": "cpu"}
    )
    registration = xla_bridge._backend_factories[_PLATFORM]
    # A bad option then fails `jax.devices("rawbuf")`, and not JAX as a whole.
    registration.fail_quietly = True
    # Otherwise each start of JAX prints a warning, whether or not it uses the platform.
    registration.experimental = False
