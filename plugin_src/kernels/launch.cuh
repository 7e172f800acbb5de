// launch(), with the runtime and the ledger that every variant uses.
#pragma once

#include "core/ledger.h"
#include "core/runtime.h"
#include "plugbench/launch.cuh"
