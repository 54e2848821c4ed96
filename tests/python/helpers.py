import asyncio
import inspect
import signal
import socket
import socketserver
import threading
from contextlib import asynccontextmanager, contextmanager, suppress

import redis.asyncio
import servers

from redis_rl import AsyncRL


@asynccontextmanager
async def async_rl(server):
    async with redis.asyncio.Redis.from_url(server.url) as client:
        yield AsyncRL(client, when_down="refuse")


async def result(value):
    return await value if inspect.isawaitable(value) else value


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
def losing_first_replies(server):
    """Gives the port of a proxy that loses the reply to each RL command once, and a list of those."""
    lost = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", server.port)) as upstream, suppress(OSError):
                threading.Thread(target=self.pass_replies, args=(upstream,), daemon=True).start()
                while request := self.request.recv(1 << 16):
                    self.loses = b"RL." in request and request not in lost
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
