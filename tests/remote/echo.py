"""Stands in for the engine: it listens on every address, and forks an echo for each connection.

Arguments: the port, and a folder in which each child leaves a file named for its PID.
"""

import os
import signal
import socket
import sys

signal.signal(signal.SIGCHLD, signal.SIG_IGN)
listener = socket.socket()
listener.bind(("", int(sys.argv[1])))
listener.listen(128)
while True:
    connection, _ = listener.accept()
    if not os.fork():
        listener.close()
        os.mknod(f"{sys.argv[2]}/{os.getpid()}")
        try:
            while data := connection.recv(1 << 16):
                connection.sendall(data)
        finally:
            os._exit(0)
    connection.close()
