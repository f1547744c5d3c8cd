#!/bin/sh
# Starts iceoryx's daemon with one tiny pool, and stops it after three seconds.
cd "$SHMFAULT_TMP" || exit
printf '%s\n' '[general]' 'version = 1' '[[segment]]' '[[segment.mempool]]' 'size = 128' 'count = 16' >roudi.toml
timeout 3 iox-roudi --config-file roudi.toml
status=$?
# The daemon's lock has a fixed place, and stays there when it aborts.
lock=/tmp/iox-unique-roudi.lock
flock --nonblock $lock rm $lock
exit $status
