#!/bin/sh
# Runs Debian's Apache httpd with the given options, on two free loopback ports. Two listeners make
# the prefork children take turns through the accept mutex, here a System V semaphore.
set -e
cd "$SHMFAULT_TMP"
python3 >httpd.conf <<'PYTHON'
import socket
for listener in [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]:
    print("Listen %s:%d" % listener.getsockname())
PYTHON
cat >>httpd.conf <<'CONF'
LoadModule mpm_prefork_module /usr/lib/apache2/modules/mod_mpm_prefork.so
ServerName localhost
DefaultRuntimeDir .
PidFile httpd.pid
ErrorLog /dev/stderr
Mutex sysvsem
StartServers 3
MaxRequestWorkers 3
CONF
[ "$(id -u)" != 0 ] || printf '%s\n' 'User #65534' 'Group #65534' >>httpd.conf
exec /usr/sbin/apache2 -d . -f httpd.conf "$@"
