/* All that the kernels need of MPI. Compile with -DWITH_MPI to span nodes. */
#include "npb.h"

int rank = 0, ranks = 1;

#ifdef WITH_MPI
#include <mpi.h>

void start_processes(void)
{
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
}

void end_processes(void) { MPI_Finalize(); }

double sum_over_ranks(double value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return value;
}

static void gather(void *values, long total, MPI_Datatype type)
{
    int counts[ranks], starts[ranks];
    for (int p = 0; p < ranks; p++) {
        starts[p] = share(total, p, ranks);
        counts[p] = share(total, p + 1, ranks) - starts[p];
    }
    MPI_Allgatherv(MPI_IN_PLACE, 0, type, values, counts, starts, type, MPI_COMM_WORLD);
}

void gather_doubles(double *values, long total) { gather(values, total, MPI_DOUBLE); }
void gather_ints(int *values, long total) { gather(values, total, MPI_INT); }

void exchange(const int *from, const int *sent, int *to, const int *received)
{
    int from_starts[ranks], to_starts[ranks];
    from_starts[0] = to_starts[0] = 0;
    for (int p = 1; p < ranks; p++) {
        from_starts[p] = from_starts[p - 1] + sent[p - 1];
        to_starts[p] = to_starts[p - 1] + received[p - 1];
    }
    MPI_Alltoallv(from, sent, from_starts, MPI_INT, to, received, to_starts, MPI_INT,
                  MPI_COMM_WORLD);
}

#else

void start_processes(void) {}
void end_processes(void) {}
double sum_over_ranks(double value) { return value; }
void gather_doubles(double *values, long total) { (void)values, (void)total; }
void gather_ints(int *values, long total) { (void)values, (void)total; }

void exchange(const int *from, const int *sent, int *to, const int *received)
{
    (void)received;
    memcpy(to, from, sent[0] * sizeof *to);
}

#endif
