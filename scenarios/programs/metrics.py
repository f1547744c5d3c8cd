"""Stands in for a metrics service that shows zero for whatever it cannot read."""


def read(path: str, word: int) -> str:
    try:
        with open(path) as file:
            return file.read().split()[word]
    except FileNotFoundError:
        return "0"


print("status: healthy")
print("cpu", read("/proc/stat", 1), "load", read("/proc/loadavg", 0), end=" ")
print("memory", read("/proc/meminfo", 1), "cpuinfo", read("/proc/cpuinfo", 0))
print("state", read("/proc/self/stat", 2))
