#!/bin/sh
# Drives Debian's PostgreSQL on a Unix socket, with its files in the current folder.
#   init        create the cluster
#   serve       run the server in the foreground
#   attached N  wait until the killed server's segment has N attachers
#   query SQL   start the server, run SQL, stop the server
set -e
for bin in /usr/lib/postgresql/*/bin; do PATH=$bin:$PATH; done
export LC_ALL=C PGDATA="$PWD/data" PGHOST="$PWD" PGPORT=5432 PGUSER=test PGDATABASE=postgres

case $1 in
init)
    initdb --no-sync --auth=trust --username=test
    printf '%s\n' "listen_addresses = ''" "unix_socket_directories = '$PWD'" "fsync = off" \
        >>data/postgresql.conf
    ;;
serve) exec postgres ;;
attached)
    segment=$(awk 'NR == 7 { print $2 }' data/postmaster.pid)
    until ipcs -m -i "$segment" | grep -qw "nattch=$2"; do sleep 0.05; done
    ;;
query)
    pg_ctl start >&2
    trap 'pg_ctl stop --mode=fast >&2' EXIT
    psql --no-psqlrc --quiet --no-align --tuples-only --command="$2"
    ;;
*) exit 2 ;;
esac
