"""Stands in for a Go program that reads /proc/stat with a bufio.Scanner, whose lines end at 64 KiB."""
import sys

LONGEST = 64 << 10

with open("/proc/stat") as stat:
    for line in iter(lambda: stat.readline(LONGEST), ""):
        if not line.endswith("\n"):
            sys.exit(f"no statistics: the {line.split()[0]} line is too long")
print("statistics read")
