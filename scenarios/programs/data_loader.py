"""Stands in for PyTorch's DataLoader: a worker puts batches of 16 MiB in shared memory."""
import multiprocessing
import signal
import sys
from multiprocessing.shared_memory import SharedMemory

BATCH = 16 << 20


def load() -> None:
    for number in range(5):
        batch = SharedMemory(create=True, size=BATCH)
        batch.buf[:] = b"\1" * BATCH
        print("batch", number, "is ready", flush=True)


if __name__ == "__main__":
    worker = multiprocessing.Process(target=load)
    worker.start()
    worker.join()
    if worker.exitcode is not None and worker.exitcode < 0:
        sys.exit(f"worker was killed: {signal.strsignal(-worker.exitcode)}")
    sys.exit(worker.exitcode)
