// What the scan kernels share. With IS_SPLIT, each tile starts from its entry in `carries`, which
// is the aggregate of the line's earlier tiles.
//
// Prefix sums start from zero, and the carry is added to each only at the end. A result is
// therefore rounded at its own magnitude only a few times, however long the line is.
#pragma once
#include "../reduce/column_tile.h"

typedef VECTOR_TYPE(output_t) Results;

#define SCAN_PARAMETERS PASS_PARAMETERS, WW_ARRAY(const value_t, carries)
#define OPEN_SCAN WW_OPEN(carries); OPEN_PASS
