// Accel for C++17: array programs as typed lambdas or as text, compiled at run time. docs/cpp.md is the guide.
// SPDX-License-Identifier: BSD-3-Clause

#ifndef ACCEL_HPP
#define ACCEL_HPP

#include "accel/cmath.hpp"
#include "accel/compile.hpp"
#include "accel/control.hpp"
#include "accel/derivatives.hpp"
#include "accel/enums.hpp"
#include "accel/export.hpp"
#include "accel/folds.hpp"
#include "accel/foreign.hpp"
#include "accel/operations.hpp"
#include "accel/scalar.hpp"

// Last, since the others use some of its names for things of their own.
#include "accel/library.hpp"

#undef ACC_HERE

#endif
