// What the scans share. One that IS_SPLIT starts each job from its entry in `carries`: the total
// of the line's earlier parts.
//
// Sums are taken from zero, and the carry is added to each only at the end. So a result has been
// rounded at its own magnitude a few times, however long the line.
#pragma once
#include "../reduce/strip.h"

typedef VECTOR_TYPE(output_t) Results;

#define SCAN_PARAMETERS PASS_PARAMETERS, WW_ARRAY(const value_t, carries)
#define OPEN_SCAN WW_OPEN(carries); OPEN_PASS
