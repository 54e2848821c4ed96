import asyncio
import inspect
import os
import signal
import socket
import socketserver
import threading
import traceback
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress

import redis.asyncio
import servers

from redis_rl import RL, AsyncRL

CHILD_PATIENCE_S = 30


@asynccontextmanager
async def async_rl(server):
    async with redis.asyncio.Redis.from_url(server.url) as client:
        yield AsyncRL(client, when_down="refuse")


async def result(value):
    return await value if inspect.isawaitable(value) else value


@asynccontextmanager
async def either_rl(library, client, when_down="refuse", **settings):
    """The RL or AsyncRL of a client from `library`, which is closed afterwards."""
    try:
        yield (RL if library is redis else AsyncRL)(client, when_down=when_down, **settings)
    finally:
        await result(client.close() if library is redis else client.aclose())


@asynccontextmanager
async def inside(library, block):
    async with AsyncExitStack() as stack:
        yield await result((stack.enter_context if library is redis else stack.enter_async_context)(block))


def in_background(library, function, *args, **options):
    if library is redis:
        return asyncio.create_task(asyncio.to_thread(function, *args, **options))
    return asyncio.create_task(function(*args, **options))


def calls(server, command):
    return (server.info(f"cmdstat_{command}") or {"calls": 0})["calls"]


def stop(server):
    server.process.kill()
    server.process.wait()


async def soon(what, holds):
    await asyncio.to_thread(servers.eventually, what, holds)


@contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


@contextmanager
def losing_first_replies(server, command=b"RL."):
    """Gives the port of a proxy that loses the reply to each such command once, and a list of those."""
    lost = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", server.port)) as upstream, suppress(OSError):
                threading.Thread(target=self.pass_replies, args=(upstream,), daemon=True).start()
                while request := self.request.recv(1 << 16):
                    self.loses = command in request and b"GETKEYS" not in request and request not in lost
                    lost.extend([request] * self.loses)
                    upstream.sendall(request)

        def pass_replies(self, upstream):
            with suppress(OSError):
                while (reply := upstream.recv(1 << 16)) and not self.loses:
                    self.request.sendall(reply)
                self.request.shutdown(socket.SHUT_RDWR)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy.server_address[1], lost
        finally:
            proxy.shutdown()


def in_child(work):
    """Runs `work` in a forked child, and gives the `repr` of its result."""
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            signal.alarm(CHILD_PATIENCE_S)
            os.write(writing, repr(work()).encode())
        except BaseException:
            os.write(writing, traceback.format_exc().encode())
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(pid, 0)
    with open(reading) as pipe:
        return pipe.read()
