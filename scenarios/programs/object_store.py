"""Stands in for Ray's start-up, which chooses a folder for its object store by free space."""
import shutil

WANTED = 100 << 20

free = shutil.disk_usage("/dev/shm").free
if free < WANTED:
    print(f"using /tmp, because /dev/shm has only {free} bytes free")
    raise ValueError("the object store is larger than /dev/shm")
print("using /dev/shm")
