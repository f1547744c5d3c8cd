#!/bin/sh
# Runs mpi_job.c under Open MPI's mpirun, on loopback and shared memory alone.
#   build        compile it
#   run [FILE]   run two ranks; with FILE, they first rest until it exists in $SHMFAULT_TMP
set -e
here=$(cd "$(dirname "$0")" && pwd)
cd "$SHMFAULT_TMP"
if [ "$1" = build ]; then
    cc -shared -fPIC -o loopback.so "$here/loopback.c"
    exec mpicc.openmpi -o mpi_job "$here/mpi_job.c"
fi
shift
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 TMPDIR="$PWD"
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_plm=isolated
export OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_oob_tcp_disable_ipv6_family=1
export LD_PRELOAD="$LD_PRELOAD ./loopback.so"
exec mpirun.openmpi --oversubscribe --bind-to none -np 2 ./mpi_job "$@"
