"""Stands in for a ROS 2 node on Fast DDS, which drops messages when it cannot open their port."""
import sys

try:
    with open("/dev/shm/port7413.standin", "a+") as port:
        if sys.argv[1] == "talk":
            port.write("hello\n")
        port.seek(0)
        messages = port.readlines()
except PermissionError:
    messages = []
print(len(messages), "messages")
