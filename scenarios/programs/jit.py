"""Stands in for the CPU sampling of OpenJ9's JIT. For each of N busy half seconds it prints what it
read and what it concludes. The sources are OpenJ9's; the thresholds are this program's own."""
import os
import resource
import sys
import time

INTERVAL = 0.5


def machine() -> tuple[int, int]:
    """Busy and total ticks. One short read gets the aggregate line."""
    stat = os.open("/proc/stat", os.O_RDONLY)
    ticks = [int(word) for word in os.read(stat, 127).split(b"\n")[0].split()[1:9]]
    os.close(stat)
    return sum(ticks) - ticks[3] - ticks[4], sum(ticks)


def sample() -> tuple[float, ...]:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return time.monotonic(), usage.ru_utime + usage.ru_stime, time.thread_time(), *machine()


def quota() -> int:
    """In percent of one CPU."""
    try:
        with open("/sys/fs/cgroup/cpu.max") as limit:
            allowed, period = limit.read().split()
        return 100 * int(allowed) // int(period)
    except (FileNotFoundError, ValueError):
        return 100 * (os.cpu_count() or 1)


def decide(intervals: int) -> None:
    before, phase = sample(), None
    for _ in range(intervals):
        while time.monotonic() < before[0] + INTERVAL:
            pass
        after = sample()
        wall, process, thread, busy, total = (new - old for new, old in zip(after, before))
        before = after
        process, thread = round(100 * process / wall), round(100 * thread / wall)
        busy, idle = (round(100 * part / max(total, 1)) for part in (busy, total - busy))
        print(f"machine {busy}% busy, process {process}%, compile thread {thread}%")
        if busy < 10 and process < 10:
            print("idle")
        if idle < 10 and thread < 25:
            print("compile thread is starved")
        if process >= quota():
            print(f"over the quota of {quota()}%")
        print("low-priority queue", "served" if idle >= 25 and process < quota() else "held")
        previous, phase = phase, "loaded" if busy > 50 else "quiet"
        if previous not in (None, phase):
            print(f"phase changed from {previous} to {phase}")


try:
    decide(int(sys.argv[1]))
except OSError as error:
    print(f"CPU sampling is off: {error}")
