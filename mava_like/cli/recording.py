"""The command `record`."""

from collections.abc import Sequence

from mava_like import settings
from mava_like.cli import flags
from mava_like.errors import UsageError
from mava_like.studies import recording


def record(arguments: Sequence[str]) -> int:
    policies: list[str] = []
    options = flags.read(recording.RecordOptions, arguments, policies)
    if len(policies) != 1:
        raise UsageError(
            "record takes one policy, as in: mava-like record runs/first --out=data/first"
        )
    recording.record(policies[0], **settings.values_of(options))
    return 0
