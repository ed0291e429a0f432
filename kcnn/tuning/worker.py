"""What runs in a local worker process, and in the nursery that forks such workers.

The nursery imports Keras once. A worker forked from it is ready at once and shares that memory,
so a worker that dies or grows is cheap to replace. Nothing here may start TensorFlow's runtime
before the fork.
"""

import gc
import importlib
import os
import pickle
import queue
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import Any, BinaryIO, NoReturn

import psutil

from kcnn.runtime import prepare

# TensorFlow never frees all of a traced graph, so a worker that has grown this much retires.
_MOST_GROWTH = 400 << 20


def send(channel: BinaryIO, message: object) -> None:
    channel.write(pickle.dumps(message))
    channel.flush()


def serve(requests: BinaryIO, replies: BinaryIO) -> NoReturn:
    """Answers calls until the coordinator hangs up or dies."""
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                inbox.put(pickle.load(requests))
        os._exit(0)  # in the middle of an epoch, if need be

    threading.Thread(target=listen, daemon=True).start()
    threads, environment = inbox.get()
    os.environ.update(environment)
    prepare(threads=threads)
    settled = 0
    while True:
        function, arguments = inbox.get()
        result = function(*arguments)
        memory = psutil.Process().memory_info()
        private = memory.rss - getattr(memory, "shared", 0)  # without the mapped data
        settled = settled or private
        try:
            send(replies, (result, private - settled > max(_MOST_GROWTH, settled)))
        except OSError:
            os._exit(0)


def serve_standard_streams() -> NoReturn:
    """A worker started afresh, where forking is not safe."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a user's callback prints must not reach the pipe
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    serve(sys.stdin.buffer, replies)


def run_nursery() -> NoReturn:
    """Forks a worker for each pair of pipes that arrives on standard input."""
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    gc.disable()
    prepare()
    importlib.import_module("kcnn.experiment")
    gc.freeze()  # or each worker's first collection would copy every page
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the system reaps them
    with suppress(ConnectionError):
        while pipes := socket.recv_fds(control, 1, 2)[1]:
            if os.fork() == 0:
                control.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                serve(os.fdopen(pipes[0], "rb"), os.fdopen(pipes[1], "wb"))
            for pipe in pipes:
                os.close(pipe)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(0, signal.SIGTERM)
    with suppress(ChildProcessError):
        os.wait()  # with SIGCHLD ignored, returns when the last worker has gone
    os._exit(0)
