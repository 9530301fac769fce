/* PETSc's MatMult on a matrix that petsc.rs hands over, row by row. */
#include <petscmat.h>

#define CHECK(call) PetscCallAbort(PETSC_COMM_WORLD, call)

static Mat matrix;
static Vec x, y;

/* Takes this rank's rows in compressed form, and its part of x. */
void set_up(int rows, const int *starts, const int *columns, const double *values, const double *input) {
    _Static_assert(sizeof(PetscInt) == sizeof(int) && sizeof(PetscScalar) == sizeof(double), "a real, 32-bit PETSc");
    PetscScalar *own;
    CHECK(PetscInitializeNoArguments());
    CHECK(MatCreateMPIAIJWithArrays(PETSC_COMM_WORLD, rows, rows, PETSC_DETERMINE, PETSC_DETERMINE, starts, columns, values, &matrix));
    CHECK(MatCreateVecs(matrix, &x, &y));
    CHECK(VecGetArray(x, &own));
    for (int i = 0; i < rows; i++) own[i] = input[i];
    CHECK(VecRestoreArray(x, &own));
}

void multiply(void) { CHECK(MatMult(matrix, x, y)); }

/* Returns this rank's part of the checksum, and ends PETSc. */
double finish(void) {
    const PetscScalar *own;
    PetscInt first, end;
    double sum = 0;
    CHECK(VecGetOwnershipRange(y, &first, &end));
    CHECK(VecGetArrayRead(y, &own));
    for (PetscInt row = first; row < end; row++) sum += (1 + row % 5) * own[row - first];
    CHECK(VecRestoreArrayRead(y, &own));
    CHECK(MatDestroy(&matrix));
    CHECK(VecDestroy(&x));
    CHECK(VecDestroy(&y));
    PetscFinalize();
    return sum;
}
