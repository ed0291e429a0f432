"""A web app in one thread of this process, which therefore leaves nothing behind."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from kcnn.errors import KcnnError

LOOPBACK = "127.0.0.1"


def listen(port: int | None, usual: int, host: str = LOOPBACK) -> socket.socket:
    """With no port given, the usual one, or any if that is taken."""
    try:
        return socket.create_server((host, usual if port is None else port))
    except (OSError, OverflowError) as error:
        if port is None:
            return listen(0, usual, host)
        raise KcnnError(f"Port {port} of {host} cannot be used: {error}.") from None


def run_app(
    app: Any,
    listener: socket.socket,
    on_ready: Callable[[], object],
    interface: Literal["asgi3", "wsgi"] = "asgi3",
) -> None:
    """Serves until Ctrl-C."""
    import uvicorn

    config = uvicorn.Config(
        app, interface=interface, log_level="error", timeout_graceful_shutdown=2
    )
    server = uvicorn.Server(config)
    # A notebook's main thread already runs an event loop.
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    with suppress(KeyboardInterrupt):
        on_ready()
        while thread.is_alive():
            thread.join(0.2)
    server.should_exit = True
    thread.join(5)
