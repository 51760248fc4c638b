"""The processor that JAX computes on."""

import re
from typing import Any

from nfconstraint.errors import InputError


def find_device(device: Any) -> Any:
    """The `jax.Device` for "cpu", "gpu" or "gpu:N". None gives a GPU if JAX has one."""
    import jax

    if device is None:
        return jax.devices()[0]
    if isinstance(device, jax.Device):
        return device
    if not (named := re.fullmatch(r"(cpu|gpu|cuda)(?::(\d{1,4}))?", str(device))):
        raise InputError(f"device must be 'cpu', 'gpu', 'gpu:N' or a jax.Device, not {device!r}")
    try:
        return jax.devices(named[1])[int(named[2] or 0)]
    except (RuntimeError, IndexError):
        raise InputError(
            f"JAX has no device {device!r}, only {', '.join(map(str, jax.devices()))}. A GPU needs "
            "JAX's build for it, such as pip install 'jax[cuda12]'"
        ) from None
