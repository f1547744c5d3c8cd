"""Creates a shared object under a random name. If the name is taken, removes it and tries again."""
import os
import secrets
from multiprocessing.shared_memory import SharedMemory

name = f"job.{secrets.token_hex(8)}"
try:
    memory = SharedMemory(name, create=True, size=4096)
except FileExistsError:
    os.unlink(f"/dev/shm/{name}")
    memory = SharedMemory(name, create=True, size=4096)
    print("recovered")
assert not any(memory.buf)
memory.unlink()
