"""Stands in for an emulator that maps its code cache twice: once to write, once to execute."""
import mmap
import os
from multiprocessing.shared_memory import SharedMemory

cache = SharedMemory(create=True, size=1 << 20)
code = os.open(f"/dev/shm/{cache.name}", os.O_RDWR)
cache.unlink()
print("writable view mapped")
mmap.mmap(code, cache.size, mmap.MAP_SHARED, mmap.PROT_READ | mmap.PROT_EXEC)
print("executable view mapped")
