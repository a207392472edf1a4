"""Whether other users of the machine can change what a folder holds."""

import os
import stat
from pathlib import Path


def open_to_others(folder: Path) -> Path | None:
    """Returns the folder, or the parent of it, through which another user could plant a file there."""
    for path in (*reversed(folder.parents), folder):
        status = path.stat()
        # In a sticky folder, such as /tmp, nobody can replace another user's entry.
        is_sticky_parent = path != folder and status.st_mode & stat.S_ISVTX
        if status.st_uid not in (0, os.geteuid()) or (
            _others_write(status) and not is_sticky_parent
        ):
            return path
        if status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IXGRP | stat.S_IXOTH):
            return None  # Nobody else can reach anything below.
    return None


def _others_write(status: os.stat_result) -> bool:
    by_group = status.st_mode & stat.S_IWGRP and not _is_own_group(status.st_gid)
    return bool(by_group or status.st_mode & stat.S_IWOTH)


def _is_own_group(group_id: int) -> bool:
    """Many systems give each user a group of the same name, and let that group write by default."""
    import grp  # Windows has neither module.
    import pwd

    try:
        group, user = grp.getgrgid(group_id), pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return False
    return {group.gr_name, *group.gr_mem} == {user}
