// The FFTs and factorisations that training meets: spectrograms, orthogonal and low-rank initialisation, and
// optimizers that whiten gradients. They take no workspace and no time.
#include "notices.h"
#include "state.h"

using namespace standin;

// The parameters before the size of the workspace are all integers or pointers, so only their number matters.
#define WORDS_4 long, long, long, long
#define WORDS_5 WORDS_4, long
#define WORDS_6 WORDS_5, long
#define WORDS_7 WORDS_6, long
#define WORDS_8 WORDS_7, long
#define WORDS_9 WORDS_8, long
#define WORDS_10 WORDS_9, long
#define WORDS_11 WORDS_10, long
#define WORDS_12 WORDS_11, long

#define SOLVES_FOR(name, words)                         \
  SUCCEEDS(name)                                        \
  int name##_bufferSize(WORDS_##words, int* elements) { \
    substituted("solver");                              \
    return *elements = 0;                               \
  }
#define SOLVES(name, words) SOLVES_FOR(cusolverDnS##name, words) SOLVES_FOR(cusolverDnD##name, words)
#define SOLVES_ANY_TYPE(name, words)                                                 \
  SUCCEEDS(cusolverDnX##name)                                                        \
  int cusolverDnX##name##_bufferSize(WORDS_##words, size_t* device, size_t* host) { \
    substituted("solver");                                                           \
    return *device = *host = 0;                                                      \
  }

extern "C" {

GIVES_HANDLE(cusolverDnCreate)
GIVES_HANDLE(cusolverDnCreateParams)
GIVES_HANDLE(cusolverDnCreateGesvdjInfo)
GIVES_HANDLE(cusolverDnCreateSyevjInfo)
SUCCEEDS(cusolverDnDestroy)
SUCCEEDS(cusolverDnDestroyParams)
SUCCEEDS(cusolverDnDestroyGesvdjInfo)
SUCCEEDS(cusolverDnDestroySyevjInfo)
SUCCEEDS(cusolverDnSetStream)
SUCCEEDS(cusolverDnXgesvdjSetTolerance)
SUCCEEDS(cusolverDnXgesvdjSetMaxSweeps)
SUCCEEDS(cusolverDnXgesvdjSetSortEig)
SUCCEEDS(cusolverDnXsyevjSetSortEig)
SUCCEEDS(cusolverDnSgetrs)
SUCCEEDS(cusolverDnDgetrs)
SUCCEEDS(cusolverDnXpotrs)
SUCCEEDS(cusolverDnSpotrfBatched)
SUCCEEDS(cusolverDnDpotrfBatched)

SOLVES(getrf, 5)
SOLVES(orgqr, 7)
SOLVES(syevj, 7)
SOLVES(syevjBatched, 7)
SOLVES(gesvdj, 12)
SOLVES(gesvdjBatched, 11)
SOLVES_ANY_TYPE(potrf, 8)
SOLVES_ANY_TYPE(geqrf, 10)
SOLVES_ANY_TYPE(syevd, 11)
SOLVES_ANY_TYPE(syevBatched, 11)

SUCCEEDS(cufftDestroy)
SUCCEEDS(cufftSetAutoAllocation)
SUCCEEDS(cufftSetStream)
SUCCEEDS(cufftSetWorkArea)
SUCCEEDS(cufftXtExec)

int cufftCreate(int* plan) { return *plan = 0; }

int cufftXtMakePlanMany(WORDS_12, size_t* workspace) {
  substituted("fft");
  return *workspace = 0;
}
}
