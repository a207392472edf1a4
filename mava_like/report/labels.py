"""`--labels`: the user's own names for methods, tasks and a tournament's players."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from mava_like.errors import UsageError, listing, suggestion
from mava_like.host import references

Labels = Mapping[str, str]


def checked(labels: object) -> Labels:
    if not isinstance(labels, Mapping) or not all(
        isinstance(text, str) and text.strip() for pair in labels.items() for text in pair
    ):
        raise UsageError(
            f'--labels takes JSON from a name to a text, as {{"mine.py:Mine": "Ours"}}, but got {labels!r}.'
        )
    return labels


def renamed(names: Iterable[str], labels: Labels) -> dict[str, str]:
    """Returns each name's new text. A key is a whole name, or the system or environment within names.

    So `{"ppo": "PPO"}` turns `ppo, discount=0.9` into `PPO, discount=0.9`. The longest key wins.
    """
    new = {name: name for name in names}
    if not labels:
        return new
    texts = {form: text for key, text in labels.items() for form in _forms(key)} | dict(labels)
    new = {name: _pattern(texts).sub(lambda found: texts[found[0]], name) for name in new}
    for key in labels:
        if not any(map(_pattern(_forms(key)).search, new)):
            raise UsageError(
                f"--labels: nothing in this report is called '{key}'.{suggestion(key, new)} "
                f"Its names are {listing(json.dumps(name, ensure_ascii=False) for name in new)}."
            )
    return new


def require_distinct(names: Iterable[str], new: Labels) -> None:
    """Refuses labels under which two of these names would read alike."""
    first_with: dict[str, str] = {}
    for name in names:
        if (other := first_with.setdefault(new[name], name)) != name:
            raise UsageError(f"--labels: '{other}' and '{name}' would both be '{new[name]}'.")


def _forms(key: str) -> list[str]:
    """A report shows a file by its last name, or by its whole path if two files share that."""
    return (
        [key, references.absolute(key), Path(key).name] if references.names_a_file(key) else [key]
    )


def _pattern(keys: Iterable[str]) -> re.Pattern[str]:
    """A key may follow a team's name, and may be followed by settings, a version or another team."""
    longest_first = "|".join(map(re.escape, sorted(keys, key=len, reverse=True)))
    return re.compile(rf"(?:^|(?<=: ))(?:{longest_first})(?=\Z|, | \(| and )")
