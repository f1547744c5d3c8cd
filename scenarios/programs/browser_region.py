"""Stands in for a Chromium process, which blames /dev/shm's mode when it cannot create a region."""
import os
import sys

path = f"/dev/shm/.browser.{os.getpid()}"
try:
    os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
except OSError as error:
    print(f"cannot create {path}: {error.strerror}", file=sys.stderr)
    if not os.access("/dev/shm", os.W_OK | os.X_OK):
        sys.exit("fatal: /dev/shm seems to have the wrong permissions; try chmod 1777")
    raise
os.unlink(path)
print("region created")
