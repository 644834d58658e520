"""A loopback proxy that can cut its connections, or swallow their traffic."""

import select
import socket
import threading
from contextlib import suppress

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tests.support.servers import free_port


class Proxy:
    """Stands in front of the server that a connection string names. Connect to `proxy.conninfo`."""

    def __init__(self, conninfo):
        self._upstream = int(conninfo_to_dict(conninfo)["port"])
        self.port = free_port()
        self.conninfo = make_conninfo(conninfo, port=self.port)
        self.refusing = False
        self._swallowing = False
        self._sockets = []
        self._dark = set()
        self._listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        for sock in self._sockets:
            sock.close()

    def cut(self):
        """Ends the present connections. New ones work, unless `refusing` is set."""
        for sock in list(self._sockets):
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    def black_hole(self, new_ones_too=False):
        """The present connections stay open for ever, and nothing passes in either direction."""
        self._swallowing = new_ones_too
        self._dark.update(self._sockets)

    def heal(self):
        self.refusing = self._swallowing = False

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._sockets.append(client)
                if not self._swallowing:
                    threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        server = socket.socket()
        self._sockets.append(server)
        with suppress(OSError, ValueError):
            if not self.refusing:
                server.connect(("127.0.0.1", self._upstream))
                self._pass_on(client, server)
        if client not in self._dark:
            client.close()
            server.close()

    def _pass_on(self, client, server):
        peers = {client.fileno(): (client, server), server.fileno(): (server, client)}
        poller = select.poll()
        for sock in (client, server):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            poller.register(sock, select.POLLIN)
        while True:
            for descriptor, _ in poller.poll():
                sender, receiver = peers[descriptor]
                data = sender.recv(65536)
                if not data or client in self._dark:
                    return
                receiver.sendall(data)
