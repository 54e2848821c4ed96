"""A proxy on loopback that drops, delays and cuts what a scenario tells it to."""

import re
import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, server_port):
        self.server_port = server_port
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1_000)
        self.port = self.listener.getsockname()[1]
        self.sockets = set()
        self.replies_flow = threading.Event()
        self.reset()
        threading.Thread(target=self.accept, daemon=True).start()

    def reset(self):
        self.is_down = False
        # This counts the connections that were closed at once.
        self.refused = 0
        self.queued_replies = []
        self.loses_reply_to = None
        self.delays_reply_to = None
        self.replies_flow.set()

    def close(self):
        self.reset()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.cut()

    def cut(self):
        """Closes every open connection."""
        for connection in list(self.sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def go_down(self):
        """Closes every connection, and each new one at once, until `reset`."""
        self.is_down = True
        self.cut()

    def lose_reply_to(self, command):
        """The next such command reaches the server, and its connection is closed in place of the reply."""
        self.loses_reply_to = command.encode()

    def delay_replies_to(self, command):
        """Holds back the replies on each connection that sends such a command, until `reset`."""
        self.replies_flow.clear()
        self.delays_reply_to = command.encode()

    def accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                threading.Thread(target=self.serve, args=[client], daemon=True).start()

    def serve(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self.server_port)) as server:
            self.sockets.update([client, server])
            if self.is_down:
                self.refused += 1
            else:
                fate = {}
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                replies = threading.Thread(target=self.pass_replies, args=[server, client, fate], daemon=True)
                replies.start()
                self.pass_calls(client, server, fate)
                replies.join()
            self.sockets.difference_update([client, server])

    def pass_calls(self, client, server, fate):
        with suppress(OSError):
            while calls := client.recv(65_536):
                words = calls.upper()
                if self.loses_reply_to and self.loses_reply_to in words:
                    self.loses_reply_to = None
                    fate["lost"] = True
                if self.delays_reply_to and self.delays_reply_to in words:
                    fate["delayed"] = True
                server.sendall(calls)
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)

    def pass_replies(self, server, client, fate):
        with suppress(OSError):
            while (replies := server.recv(65_536)) and "lost" not in fate:
                if "delayed" in fate:
                    self.replies_flow.wait()
                client.sendall(replies)
                self.queued_replies.extend(re.findall(rb"queued\r\n", replies))
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
