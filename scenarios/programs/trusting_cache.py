"""Stands in for a pod that grows a cache, 1 MiB at a time, while statvfs says there is room."""
import os
import shutil
import tempfile

MIB = 1 << 20

print(f"/dev/shm holds {shutil.disk_usage('/dev/shm').total >> 30} GiB", flush=True)
cache, _ = tempfile.mkstemp(prefix="cache.", dir="/dev/shm")
for size in range(1, 9):
    if shutil.disk_usage("/dev/shm").free > MIB:
        os.posix_fallocate(cache, 0, size * MIB)
        print(f"cached {size} MiB", flush=True)
