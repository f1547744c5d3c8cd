"""Stands in for a pipeline whose workers claim batches under one `multiprocessing.Lock`.

That lock is a semaphore, which nobody posts if its holder dies. With FIXED set, the parent gives up
as soon as a worker has died.
"""

import os
import sys
from multiprocessing import Lock, Process, connection
from multiprocessing.synchronize import Lock as LockType

BATCHES = 20


def claim_batches(ring: LockType) -> None:
    for _ in range(BATCHES):
        with ring:
            pass


def main() -> None:
    ring = Lock()
    workers = [Process(target=claim_batches, args=(ring,), daemon=True) for _ in range(2)]
    for worker in workers:
        worker.start()
    running = {worker.sentinel: worker for worker in workers}
    while running:
        ended = connection.wait(list(running))
        for worker in [running.pop(key) for key in list(running) if key in ended]:
            worker.join()
            if worker.exitcode != 0 and "FIXED" in os.environ:
                sys.exit("a worker has died")
    print("all batches are done")


if __name__ == "__main__":
    main()
