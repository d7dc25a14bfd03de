"""Finding the daemon, in the same order as trainctl."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ._errors import Unreachable

SERVICE_SOCKET = Path("/run/traind/socket")
SERVICE_STATE_DIR = Path("/var/lib/traind")

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Endpoint:
    """A base URL or the path of a Unix socket, and the token that belongs to it."""

    address: str | Path
    token: str | None = field(default=None, repr=False)


# Called before each request, since a daemon may come back with another port or token.
Locator = Callable[[], Endpoint]


def check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{url!r} is not a URL such as http://127.0.0.1:8470")
    return url.rstrip("/")


def read_token(folder: Path) -> str:
    try:
        return (folder / "token").read_text().strip()
    except OSError:
        return (folder / "token.readonly").read_text().strip()


def read_state_dir(folder: Path, token: str | None) -> Endpoint:
    """Only this reads a folder's token, so the token is only sent to that folder's address."""
    try:
        url = check_url((folder / "address").read_text().strip())
        return Endpoint(url, token or read_token(folder))
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}"
    except ValueError as error:
        problem = f"{folder}: {error}"
    raise Unreachable(
        problem, code="unreachable", hint="is traind running, with a state folder you can read?"
    )


def locator_for(
    url: str | None, token: str | None, socket: StrPath | None, state_dir: StrPath | None
) -> Locator | None:
    if url:
        endpoint = Endpoint(check_url(url), token and token.strip())
    elif socket:
        endpoint = Endpoint(Path(socket).absolute())
    elif state_dir:
        folder = Path(state_dir).absolute()
        return lambda: read_state_dir(folder, token and token.strip())
    else:
        return None
    return lambda: endpoint


def find(
    url: str | None, token: str | None, socket: StrPath | None, state_dir: StrPath | None
) -> Locator:
    """A daemon that is named is the only one tried: a job must not go to another by mistake."""
    if sum(map(bool, (url, socket, state_dir))) > 1:
        raise ValueError("give only one of url, socket and state_dir")
    variable = os.environ.get
    if url and (variable("TRAIND_URL") or url) == url:  # else the token is another daemon's
        token = token or variable("TRAIND_TOKEN")
    if locator := (
        locator_for(url, token, socket, state_dir)
        or locator_for(variable("TRAIND_URL"), token or variable("TRAIND_TOKEN"), None, None)
        or locator_for(None, token, variable("TRAIND_SOCKET"), variable("TRAIND_STATE_DIR"))
    ):
        return locator

    tried = ["TRAIND_URL, TRAIND_SOCKET, TRAIND_STATE_DIR: not set"]

    def try_folder(folder: Path) -> Locator | None:
        try:
            read_state_dir(folder, token)
        except Unreachable as error:
            tried.append(error.message)
            return None
        return locator_for(None, token, None, folder)

    def try_socket(path: Path) -> Locator | None:
        if os.access(path, os.W_OK):
            return locator_for(None, None, path, None)
        tried.append(f"{path}: {'Permission denied' if os.path.exists(path) else 'not found'}")
        return None

    if locator := (
        try_folder(Path("state").absolute())
        or try_socket(SERVICE_SOCKET)
        or try_folder(SERVICE_STATE_DIR)
    ):
        return locator
    raise Unreachable(
        f"found no daemon; tried {'; '.join(tried)}",
        code="unreachable",
        hint="start traind, or give url and token, socket or state_dir",
    )
