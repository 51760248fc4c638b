"""The YAML in which samplers keep their settings."""

from typing import Any

from nfconstraint.errors import InputError, needs_extra

MAX_LENGTH = 20_000_000


def parse_yaml(text: str) -> Any:
    """Lists, mappings and strings only: tags that name Python objects are ignored."""
    with needs_extra("train"):
        import yaml

    if len(text) > MAX_LENGTH:
        raise InputError(f"the sampler's settings are longer than {MAX_LENGTH:,} characters")
    return yaml.load(text, yaml.BaseLoader)


def setting(settings: Any, *keys: str) -> Any:
    """The value under the nested keys, or None."""
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return None if settings in ("", "~", "null") else settings


def number(text: str) -> float:
    return float(text.lower().replace(".inf", "inf"))


def is_true(text: Any) -> bool:
    return isinstance(text, str) and text.lower() in ("true", "t", "yes", "1")
