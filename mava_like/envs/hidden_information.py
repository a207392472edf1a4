"""Which games declare that their players contend without seeing all, as in poker."""

from typing import Any

from mava_like.envs import wrappers

# Pgx's and PettingZoo's own games do not say so themselves. These begin their ids.
_CARD_GAMES = (
    *("kuhn_poker", "leduc_holdem", "sparrow_mahjong", "mahjong", "bridge_bidding"),
    *("texas_holdem", "gin_rummy", "rps_v"),
)


def is_declared(env: Any) -> bool:
    """An environment of the user's own says so in its `metadata`, as `{"hides_information": True}`."""
    for layer in wrappers.layers(env):
        metadata = layer.metadata if wrappers.defines(layer, "metadata") else None
        metadata = metadata if isinstance(metadata, dict) else {}
        if "hides_information" in metadata:
            return bool(metadata["hides_information"])
        suite = type(layer).__module__.partition(".")[0]
        name = (
            layer.id if suite == "pgx" and wrappers.defines(layer, "id") else metadata.get("name")
        )
        if suite in ("pgx", "pettingzoo") and str(name).startswith(_CARD_GAMES):
            return True
    return False
