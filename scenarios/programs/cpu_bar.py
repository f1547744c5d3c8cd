"""Stands in for Waybar's CPU module, which expects each sample to list the CPUs of the first."""


def sample() -> list[list[str]]:
    with open("/proc/stat") as stat:
        return [line.split() for line in stat if line.startswith("cpu")]


before, after = sample(), sample()
for index, row in enumerate(before):
    print(row[0], "follows", after[index][0], int(after[index][1]) - int(row[1]))
