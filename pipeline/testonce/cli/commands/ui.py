"""testonce ui"""

import socket
import subprocess

from testonce.cli import terminal
from testonce.cli.arguments import read_layers
from testonce.config.compose import compose
from testonce.core.errors import InputError

_DEFAULT_PORT = 5000


def main(words: list[str]) -> int:
    port, words = _port(words)
    settings = compose(read_layers(words)).tracking
    from testonce.data.readers import without_credentials
    from testonce.tracking.store import Store
    from testonce.tracking.ui import ui_command

    store = Store.open(settings, create=False)
    if store.uri.startswith(("http://", "https://")):
        terminal.say(f"This store has its own UI: {without_credentials(store.uri)}")
        return 0
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            raise InputError(
                f"Port {port} is in use. Choose another: testonce ui --port {port + 1}"
            )
    arguments, environment = ui_command(store, port)
    terminal.say(f"MLflow's UI is starting at http://127.0.0.1:{port}. Ctrl-C stops it.")
    return subprocess.run(arguments, env=environment, stdout=subprocess.DEVNULL).returncode


def _port(words: list[str]) -> tuple[int, list[str]]:
    words = [
        part
        for word in words
        for part in (word.split("=", 1) if word.startswith("--port=") else [word])
    ]
    if "--port" not in words:
        return _DEFAULT_PORT, words
    at = words.index("--port")
    text = "".join(words[at + 1 : at + 2])
    if not text.isdecimal() or not 0 < int(text) < 65535:
        raise InputError("--port takes a number from 1 to 65534.")
    return int(text), words[:at] + words[at + 2 :]
