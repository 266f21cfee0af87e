// The device side of CUDA and of HIP, on AMD.
#pragma once
#include "../portable/portable.h"

#include "threads.h"
#include "warps.h"
#include "maths.h"
#include "intrinsics.h"
#include "atomics.h"
#include "c_library.h"
