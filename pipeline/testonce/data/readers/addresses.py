"""URLs: showing them without secrets, and downloading them."""

import base64
import contextlib
import hashlib
import http.client
import os
import re
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from testonce.core import limits
from testonce.core.errors import InputError
from testonce.core.files import write_atomically

_TIMEOUT_SECONDS = 20


def scheme(path: str) -> str | None:
    found = re.match(r"([A-Za-z][\w+.-]+)://", path)
    return found[1].lower() if found else None


def without_credentials(path: str) -> str:
    """A URL without its user, password and query, where tokens travel. A path stays as it is."""
    if scheme(path) is None:
        return path
    start, rest = path.split("://", 1)
    # People paste passwords unescaped, so one may hold any of / ? # @.
    login = r"^[^/?#@:]*(?::(?!\d+/)[^@]*)?@(?:[^/?#]*@)?"
    return f"{start}://{re.split('[?#]', re.sub(login, '', rest))[0]}"


def verify(content: bytes, checksum: str, name: str) -> None:
    if (found := hashlib.sha256(content).hexdigest()) != checksum:
        raise InputError(
            f"{name} has the SHA-256 {found}, not the one in data.checksum. "
            "If the file was meant to change, update data.checksum."
        )


def download(url: str, checksum: str | None) -> bytes:
    """The content at a URL. Only a checksum can show that a copy is current, so only then kept."""
    if checksum is None:
        return _fetch(url)
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    copy = home / "testonce" / "downloads" / checksum
    with contextlib.suppress(OSError):
        if hashlib.sha256(content := copy.read_bytes()).hexdigest() == checksum:
            return content
    content = _fetch(url)
    verify(content, checksum, without_credentials(url))
    with contextlib.suppress(OSError):  # a read-only home only costs another download
        write_atomically(copy, content)
    return content


def _fetch(url: str) -> bytes:
    try:
        parts = urlsplit(url)
        address = parts._replace(
            netloc=parts.netloc.rpartition("@")[2], path=quote(parts.path, safe="/%:@+,;=")
        )
        request = urllib.request.Request(address.geturl(), headers={"User-Agent": "testonce"})
        if parts.username is not None:
            login = unquote(f"{parts.username}:{parts.password or ''}").encode()
            request.add_unredirected_header(
                "Authorization", f"Basic {base64.b64encode(login).decode()}"
            )
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            size = response.headers.get("Content-Length", "")
            limits.FILE_BYTES.require(
                int(size) if size.isdecimal() else 0, without_credentials(url)
            )
            return bytes(response.read())
    except urllib.error.HTTPError as error:
        cause = f"the server answered {error.code} {error.reason}"
        error.close()
    except (ValueError, http.client.InvalidURL):  # their messages may quote a password
        cause = "it is not a valid URL"
    except http.client.HTTPException:
        cause = "the transfer broke off"
    except OSError as error:
        cause = str(getattr(error, "reason", error))
    raise InputError(f"Cannot download {without_credentials(url)}: {cause}. Check the address.")
