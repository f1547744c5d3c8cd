"""Stands in for Podman, whose every command first opens a lock table. Its header is its size."""
import errno
import os
import struct
import sys

WANTED = 16384
HEADER = struct.Struct("<I")

table = os.open("/dev/shm/lock_table.standin", os.O_RDWR | os.O_CREAT, 0o600)
if os.fstat(table).st_size == 0:
    os.write(table, HEADER.pack(WANTED))
if HEADER.unpack(os.pread(table, HEADER.size, 0)) != (WANTED,):
    sys.exit(f"cannot open {WANTED} locks: {os.strerror(errno.ERANGE)}")
print(sys.argv[1], "done")
