/* Two MPI ranks exchange messages. Given a file name, they first rest until that file exists. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc > 1) {
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0) puts("resting"), fflush(stdout);
        while (access(argv[1], F_OK)) usleep(10000);
    }
    for (int round = 0; round < 100; round++)
        MPI_Allreduce(&round, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return MPI_Finalize();
}
