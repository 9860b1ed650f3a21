"""Paced TCP traffic between the main node and its peers.

usage, on a peer: traffic.py MAIN_ADDRESS PORT

Only the main node listens. Each peer keeps one connection waiting, and is told on it what to do.
"""

import fcntl
import os
import socket
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor

PAYLOAD = memoryview(os.urandom(1 << 20))
ORDER = struct.Struct("!?dd")  # whether the peer sends, at how many bytes a second, for how long
PATIENCE_S = 30
SIOCGIFADDR = 0x8915


def send(link, bytes_per_s, seconds):
    """Return the bytes sent. A rate of 0 is as fast as the link goes."""
    burst = PAYLOAD[: int(bytes_per_s * 0.005)] if bytes_per_s else PAYLOAD
    start_s, sent = time.monotonic(), 0
    while time.monotonic() < start_s + seconds:
        link.sendall(burst)
        sent += len(burst)
        if bytes_per_s:
            time.sleep(max(0, start_s + sent / bytes_per_s - time.monotonic()))
    link.shutdown(socket.SHUT_WR)
    return sent


def receive(link):
    buffer = bytearray(len(PAYLOAD))
    return sum(iter(lambda: link.recv_into(buffer), 0))


def link_mbit(address):
    """The speed of the interface that has this address; a gigabit if it does not say."""
    with socket.socket() as any_socket:
        for _, name in socket.if_nameindex():
            try:
                reply = fcntl.ioctl(any_socket, SIOCGIFADDR, struct.pack("256s", name.encode()))
                if socket.inet_ntoa(reply[20:24]) == address:
                    with open(f"/sys/class/net/{name}/speed") as file:
                        speed = int(file.read())
                    return speed if speed > 0 else 1000
            except OSError:
                continue
    return 1000


class Peers:
    def __init__(self, address, port, count):
        family, _, _, _, where = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0]
        self.server = socket.socket(family)
        self.server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.server.bind(where)
        self.server.listen(count)
        self.server.settimeout(PATIENCE_S)
        self.count = count
        self.link_mbit = link_mbit(where[0])

    def exchange(self, direction, mbit, seconds):
        """Share a rate among the peers, and return the bytes that this node sent or received."""
        bytes_per_s = mbit * 1e6 / 8 / self.count

        def with_one_peer(_):
            with self.server.accept()[0] as link:
                link.settimeout(PATIENCE_S)
                link.sendall(ORDER.pack(direction == "receive", bytes_per_s, seconds))
                sent = send(link, bytes_per_s, seconds) if direction == "send" else 0
                # The peer closes once it has everything.
                return sent + receive(link)

        with ThreadPoolExecutor(self.count) as pool:
            return sum(pool.map(with_one_peer, range(self.count)))


def serve(address, port):
    while True:
        try:
            with socket.create_connection((address, port)) as link:
                sends, bytes_per_s, seconds = ORDER.unpack(
                    link.recv(ORDER.size, socket.MSG_WAITALL)
                )
                if sends:
                    send(link, bytes_per_s, seconds)
                else:
                    receive(link)
        except (OSError, struct.error):
            time.sleep(0.05)  # the main node is not listening yet, or has finished


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
