/* The fast kernels. This folder is compiled once for each instruction set, which the build names
 * in KERNEL_SET. Kernel `name` of kernels.h is fast_`name` here, in the file of its subject. */
#pragma once

#include "base/abandon.h"
#include "base/memory.h"
#include "kernels/fast/vec.h"
#include "kernels/kernels.h"

/* Gives a function a different symbol in each instruction set's copy, under one name in C. */
#define PER_SET(name) __asm__("kernels_" KERNEL_SET "_" #name)

#define DECLARE_FAST(name) name##_kernel fast_##name PER_SET(name);
KERNEL_LIST(DECLARE_FAST)
#undef DECLARE_FAST
