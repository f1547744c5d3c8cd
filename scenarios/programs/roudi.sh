#!/bin/sh
# Starts iceoryx's daemon with one tiny pool, and stops it once it is ready.
cd "$SHMFAULT_TMP" || exit
printf '%s\n' '[general]' 'version = 1' '[[segment]]' '[[segment.mempool]]' 'size = 128' 'count = 16' >roudi.toml
# A machine can have only one such daemon, so runs take turns by a lock on the program.
exec 9<"$(command -v iox-roudi)"
flock 9
mkfifo output
iox-roudi --config-file roudi.toml >output &
exec 8<output
grep -q 'ready for clients' <&8 && kill $!
wait $!
status=$?
# The daemon's lock has a fixed place, and stays there when it aborts.
lock=/tmp/iox-unique-roudi.lock
flock --nonblock $lock rm $lock
exit $status
