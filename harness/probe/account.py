"""The user that jobs run as, and that owns their files, when the probe itself is root."""

import contextlib
import os
import pwd
from typing import Callable, Dict, Iterator, NamedTuple, Optional

from .messages import RefusalError


class User(NamedTuple):
    name: str
    uid: int
    gid: int
    home: str


def _entry(entry: "pwd.struct_passwd") -> User:
    return User(entry.pw_name, entry.pw_uid, entry.pw_gid, entry.pw_dir)


def job_user(run_as: Optional[str]) -> Optional[User]:
    """Return the user to change to: the one named, or the one who ran sudo or doas.

    None means that the probe's own user is the right one.
    """
    is_root, environment = os.geteuid() == 0, os.environ
    name = run_as or (environment.get("DOAS_USER") if is_root else None)
    if name:
        try:
            user = _entry(pwd.getpwnam(name))
        except KeyError:
            raise RefusalError(
                "there is no user %r" % name, "correct this node's `run_as`"
            ) from None
    elif is_root and "SUDO_UID" in environment:
        uid = int(environment["SUDO_UID"])
        try:
            user = _entry(pwd.getpwuid(uid))
        except KeyError:  # as in a container
            gid = int(environment.get("SUDO_GID", uid))
            user = User(environment.get("SUDO_USER", str(uid)), uid, gid, "/")
    else:
        return None
    if user.uid == os.geteuid():
        return None
    if not is_root:
        raise RefusalError(
            "only root can run jobs as " + user.name, 'set python = "sudo -n python3"'
        )
    return user


class Account:
    """Changes to `user` for a while or, in a child, for good. With None it changes nothing."""

    def __init__(self, user: Optional[User]) -> None:
        self.user = user
        self._groups = os.getgrouplist(user.name, user.gid) if user else []

    def environment(self, inherited: Dict[str, str]) -> Dict[str, str]:
        if not self.user:
            return inherited
        kept = {k: v for k, v in inherited.items() if not k.startswith(("SUDO_", "DOAS_", "MAIL"))}
        return dict(kept, HOME=self.user.home, USER=self.user.name, LOGNAME=self.user.name)

    @contextlib.contextmanager
    def acting(self) -> Iterator[None]:
        """Make and open files with the user's rights."""
        if not self.user or os.geteuid() != 0:
            yield
            return
        groups, gid = os.getgroups(), os.getegid()
        os.setgroups(self._groups)
        os.setegid(self.user.gid)
        os.seteuid(self.user.uid)
        try:
            yield
        finally:
            os.seteuid(0)
            os.setegid(gid)
            os.setgroups(groups)

    def before_exec(self, as_probe: bool = False) -> Optional[Callable[[], None]]:
        """Return what a child that is started while `acting` calls to settle its user for good."""
        if not self.user:
            return None
        uid, gid = (0, os.getgid()) if as_probe else (self.user.uid, self.user.gid)

        def settle() -> None:
            os.setresgid(gid, gid, gid)
            os.setresuid(uid, uid, uid)

        return settle
